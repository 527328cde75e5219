// Package peer runs the workloads on a real Apache Flink, in one JVM that listens only on loopback.
package peer

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cairn-state/cairn/bench/internal/workload"
)

//go:embed *.java
var sources embed.FS

// Program is Peer.java and Jobs.java, compiled.
type Program struct{ classPath string }

// Compile builds the program in dir, which must outlive it. lib is the folder of Flink's jars.
func Compile(ctx context.Context, lib, dir string) (*Program, error) {
	files, err := os.ReadDir(lib)
	if err != nil {
		return nil, fmt.Errorf("FLINK_LIB: %w", err)
	}
	paths, hasFlink := []string{dir}, false
	for _, file := range files {
		isFlink := strings.HasPrefix(file.Name(), "flink-dist-")
		if isFlink || strings.HasPrefix(file.Name(), "log4j-") {
			paths = append(paths, filepath.Join(lib, file.Name()))
		}
		hasFlink = hasFlink || isFlink
	}
	if !hasFlink {
		return nil, fmt.Errorf("FLINK_LIB: there is no flink-dist-*.jar in %s", lib)
	}
	p := &Program{strings.Join(paths, string(os.PathListSeparator))}
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	output, err := exec.CommandContext(ctx, "javac", "-nowarn", "-proc:none", "-cp", p.classPath, "-d", dir,
		filepath.Join(dir, "Peer.java"), filepath.Join(dir, "Jobs.java")).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("compiling the peer, which needs JDK 17 and Flink 2.2: %w\n%s", err, bytes.TrimSpace(output))
	}
	return p, nil
}

// Command returns a run that keeps its files in dir, and prints one line of JSON.
// backend is "changelog", "rocksdb" or "heap".
func (p *Program) Command(ctx context.Context, dir string, w workload.Workload, backend string, seconds int) *exec.Cmd {
	// Without -UsePerfData a JVM that is killed leaves a file outside dir.
	return exec.CommandContext(ctx, "java", "-Xmx4g", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-Djava.io.tmpdir="+dir,
		"-cp", p.classPath, "Peer", dir, strings.TrimSuffix(w.Name, workload.LargeSuffix), backend,
		fmt.Sprint(seconds), fmt.Sprint(w.Keys), fmt.Sprint(w.Span), fmt.Sprint(w.Load()))
}
