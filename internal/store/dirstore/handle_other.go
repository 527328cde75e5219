//go:build !linux

package dirstore

import "os"

func handleOf(*os.File) string { return "" }
