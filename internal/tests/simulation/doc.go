// Package simulation holds the checks that run whole stores and jobs against a
// model. It has only tests, which use the public API:
//
//   - TestRandomStoreAgreesWithModel: one store, on each delegate, through random
//     checkpoints, materializations, savepoints, rewinds, crashes and promotions of its follower.
//   - TestSimulatedJobs: jobs of many tasks in simulated time, on storage and a
//     network that misbehave, with crashes, rival owners, followers and power loss.
//   - TestFaultAtEveryCall: one fixed run, crashed or failed at each I/O call in turn.
//   - TestLocalFaultAtEveryCall: rescales, savepoints and tools, with each call to the local disk failed in turn.
//   - TestResourcesLevelOff: a long run in real time, which only -soak starts.
//
// Under the race detector the first four do only a part of their usual work.
// The first two take -seeds or -for to run longer, and -seed to say where to begin:
//
//	go test ./internal/tests/simulation -run SimulatedJobs -v -timeout 0 -for 1h
//	go test ./internal/tests/simulation -run EveryCall -v -timeout 0 -thorough
//	MALLOC_ARENA_MAX=1 go test ./internal/tests/simulation -run LevelOff -v -timeout 0 -soak 20m
//
// A seed fixes the input, the settings and the random choices, but not Go's
// scheduler or the jitter of retries. A failure therefore prints what happened,
// and the command that it gives repeats the seed.
package simulation
