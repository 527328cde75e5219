// Package integration tests stores and jobs through the public API.
package integration
