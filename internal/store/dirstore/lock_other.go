//go:build !unix || aix || solaris

package dirstore

import "os"

// tryLock does nothing. Windows refuses to remove a file that its writer has
// open; elsewhere a writer whose file is swept starts again.
func tryLock(*os.File) error { return nil }
