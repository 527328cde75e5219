// Package release has the tests that guard the repository as a whole: the
// exported API, the direction of imports, and the code and links in the docs.
package release
