//go:build cgo && linux

package lsm

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
static void trim(void) { malloc_trim(0); }
#else
static void trim(void) {}
#endif
*/
import "C"

import (
	"time"

	"golang.org/x/time/rate"
)

var trims = rate.Sometimes{Interval: 10 * time.Second}

// releaseFreedBlocks gives the system back the pages of evicted blocks, now and then.
// With cgo, Pebble's cache is on the C heap. glibc keeps what is freed for the thread
// that allocated it, and goroutines change threads, so resident memory would creep up.
func releaseFreedBlocks() { trims.Do(func() { C.trim() }) }
