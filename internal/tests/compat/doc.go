// Package compat has no code of its own. Its tests restore data that earlier
// releases wrote, and show that data of a later release is refused.
// testdata/README.md says how to add a release's fixtures.
package compat
