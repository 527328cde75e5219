// Package bench holds Cairn's benchmarks, in a form that benchstat reads.
//
//	go test -bench . ./bench/...                  # all of them, the largest at a small size
//	go test ./bench -bench Workload/count -count 6
//	go test ./bench -bench StateSize -long        # at full size: 1 GB and 10 GB
//
// Most run for a set time, which -seconds changes and -benchtime does not. Files go
// to the temporary directory, so point TMPDIR at the disk to be measured. The S3
// benchmarks need the server that .ci/seaweedfs starts, and memory is reported only on Linux.
//
// The command in bench/compare runs the same workloads beside Pebble and Apache Flink.
package bench
