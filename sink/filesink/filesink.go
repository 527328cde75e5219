// Package filesink writes a job's output to files in a directory or a bucket, exactly once.
//
// The committed output is the files with the chosen suffix that lie directly in
// the store. Each is whole when it appears, and holds what one task wrote between
// two cuts. Everything else is under "_cairn/": files that wait for their
// checkpoint, and a timeline of their fate.
package filesink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/timeline"
	"github.com/cairn-state/cairn/storage"
)

// Config describes a file sink. Give the same one to its writers and its committer.
type Config struct {
	// Storage is where the files go. Several jobs may share it. It is required.
	Storage storage.Storage
	// Suffix ends the name of each committed file, as ".csv" does. It is required.
	Suffix string
	// Header, if any, begins each file.
	Header string
	// Name tells the file sinks of one operator apart, and must not change. The default is "files".
	Name string
	// SpoolDir holds each file until it has been uploaded. The default is [os.TempDir].
	SpoolDir string
	// Keep is the number of commits that the timeline remembers. The default is 100.
	Keep int
	// Policy.Timeout also limits each request to Storage.
	Policy sink.Policy
}

var validSuffix = regexp.MustCompile(`^(\.[A-Za-z0-9_-]+)+$`)

func newTarget(config Config) (*target, error) {
	if config.Storage == nil {
		return nil, errors.New("a file sink needs a Storage")
	}
	if !validSuffix.MatchString(config.Suffix) {
		return nil, fmt.Errorf(`a file sink needs a Suffix such as ".csv", not %q`, config.Suffix)
	}
	config.Storage = objects.Bounded{Inner: config.Storage, Timeout: cmp.Or(config.Policy.Timeout, 5*time.Minute), Counters: &objects.Counters{}}
	line, err := timeline.New(config.Storage, timeline.Options{Prefix: timelinePrefix, Keep: config.Keep})
	return &target{Config: config, timeline: line}, err
}

func (t *target) sinkConfig() sink.Config[file] {
	return sink.Config[file]{
		Name: cmp.Or(t.Name, "files"), Codec: fileCodec, Policy: t.Policy,
		Open: t.timeline.TakeOver, Commit: t.commit, Tidy: t.tidy,
	}
}

// Sink is a writer with a committer of its own.
type Sink struct {
	*Writer
	*sink.Committer
}

// Attach sets a file sink up on a standalone store, as [sink.Attach] does.
func Attach(ctx context.Context, store *cairn.Store, config Config) (*Sink, error) {
	s := &Sink{}
	var err error
	s.Writer, err = attachWriter(store, config, func(config sink.Config[file]) (*sink.Writer[file], error) {
		both, err := sink.Attach(ctx, store, config)
		if err != nil {
			return nil, err
		}
		s.Committer = both.Committer
		return both.Writer, nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// NewWriter attaches a writer to one task of a job, as [sink.NewWriter] does.
func NewWriter(store *cairn.Store, config Config) (*Writer, error) {
	return attachWriter(store, config, func(config sink.Config[file]) (*sink.Writer[file], error) { return sink.NewWriter(store, config) })
}

// NewCommitter attaches the committer to one task of a job, as [sink.NewCommitter]
// does. No writer can store a file until the committer has heard from all of them.
func NewCommitter(store *cairn.Store, config Config, ask sink.AskFunc) (*sink.Committer, error) {
	t, err := newTarget(config)
	if err != nil {
		return nil, err
	}
	return sink.NewCommitter(store, t.sinkConfig(), ask)
}
