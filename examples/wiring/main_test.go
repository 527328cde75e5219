package main

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Example() {
	main()
	// Output:
	// write, checkpoint         log: 1  confirmed: 0  retired: 0  open: none
	// materialize               log: 0  confirmed: 0  retired: 0  open: 0 is waiting for a checkpoint to be taken
	// write, checkpoint         log: 1  confirmed: 1  retired: 0  open: none
	// savepoint begins          log: 1  confirmed: 1  retired: 0  open: 1 is a savepoint in progress
	// write, checkpoint         log: 2  confirmed: 1  retired: 0  open: 1 is a savepoint in progress
	// materialize: skipped      log: 2  confirmed: 1  retired: 0  open: 1 is a savepoint in progress
	// savepoint ends; owed run  log: 0  confirmed: 1  retired: 1  open: 2 is waiting for a checkpoint to be taken
	// write, checkpoint         log: 1  confirmed: 2  retired: 1  open: none
	// objects that the latest checkpoint does not need: 0
}
