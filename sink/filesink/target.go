package filesink

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/internal/sweep"
	"github.com/cairn-state/cairn/sink/timeline"
	"github.com/cairn-state/cairn/storage"
)

const requestsAtOnce = 8

// target is the committer's half. Completing an instant commits its files. Each is
// then copied to its visible name, and only after that is the staged file removed.
type target struct {
	Config
	timeline *timeline.Timeline
	schedule sweep.Schedule
}

func (t *target) visibleName(instant sink.Instant, f file) string {
	return fmt.Sprintf("part-%s-%s%s", instant, f.Name, t.Suffix)
}

func (t *target) commit(ctx context.Context, commit sink.Commit[file]) error {
	staged, err := t.stillStaged(ctx, commit.Instant, commit.Results)
	if err != nil {
		return err
	}
	if len(staged) < len(commit.Results) {
		if err := t.checkDecided(ctx, commit.Instant); err != nil {
			return err
		}
	}
	metadata, err := encodeFiles(commit.Results...)
	if err != nil {
		return err
	}
	if err = t.timeline.Complete(ctx, commit.Identity, metadata); errors.Is(err, sink.ErrUnknownOutcome) {
		return t.confirmByFiles(ctx, commit, err)
	} else if err != nil {
		return err
	}
	return t.publish(ctx, commit.Instant, staged)
}

// stillStaged asks for each file by name: one that a listing left out would never be published.
func (t *target) stillStaged(ctx context.Context, instant sink.Instant, files []file) ([]file, error) {
	present := make([]bool, len(files))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for i, f := range files {
		group.Go(func() (err error) {
			present[i], err = objects.Exists(ctx, t.Storage, f.staged(instant).Name)
			return err
		})
	}
	err := group.Wait()
	var staged []file
	for i, f := range files {
		if present[i] {
			staged = append(staged, f)
		}
	}
	return staged, err
}

// checkDecided refuses to complete an instant that has lost a file. Only an outcome explains a missing one.
func (t *target) checkDecided(ctx context.Context, instant sink.Instant) error {
	entry, err := t.timeline.Get(ctx, instant)
	if err == nil && (entry.State == timeline.InFlight || entry.State == timeline.Aborted) {
		return fmt.Errorf("a file is missing from %s in %s: %w", stagingDir(instant), t.Storage.Location(), sink.ErrLost)
	}
	return err
}

// confirmByFiles returns doubt, unless all of a forgotten commit's files are there to be seen.
func (t *target) confirmByFiles(ctx context.Context, commit sink.Commit[file], doubt error) error {
	for _, f := range commit.Results {
		if visible, err := objects.Exists(ctx, t.Storage, t.visibleName(commit.Instant, f)); err != nil {
			return err
		} else if !visible {
			return doubt
		}
	}
	return nil
}

func (t *target) publish(ctx context.Context, instant sink.Instant, files []file) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, f := range files {
		group.Go(func() error { return t.publishFile(ctx, instant, f) })
	}
	return group.Wait()
}

func (t *target) publishFile(ctx context.Context, instant sink.Instant, f file) error {
	local, err := newSpool(t.SpoolDir)
	if err != nil {
		return err
	}
	defer local.discard()
	staged := f.staged(instant)
	if err = objects.Download(ctx, t.Storage, staged, local); errors.Is(err, storage.ErrNotFound) {
		return nil // the files of a completed instant go only once they are published
	} else if err = errors.Join(err, local.flush()); err != nil {
		return err
	}
	if err := t.Storage.Create(ctx, t.visibleName(instant, f), local.temp, f.Size); err != nil && !errors.Is(err, storage.ErrExists) {
		return err
	}
	return t.Storage.Delete(ctx, staged.Name)
}

func (t *target) tidy(ctx context.Context, horizon sink.Instant) error {
	if err := t.timeline.Rollback(ctx, horizon); err != nil {
		return err
	}
	added, everything := t.schedule.Next(ctx, horizon)
	if everything {
		if err := t.clear(ctx, stagingPrefix+horizon.Stream+"/", horizon); err != nil {
			return err
		}
	}
	for _, instant := range added {
		if err := t.clear(ctx, stagingDir(instant), horizon); err != nil {
			return err
		}
	}
	t.schedule.Done(horizon, everything)
	return t.timeline.Trim(ctx, horizon)
}

// clear removes what is staged under a prefix for instants before horizon.
func (t *target) clear(ctx context.Context, prefix string, horizon sink.Instant) error {
	entries, err := t.Storage.List(ctx, prefix)
	if err != nil {
		return err
	}
	leftovers := map[sink.Instant][]string{}
	for _, entry := range entries {
		if instant, ours := stagedUnder(horizon.Stream, entry.Name); ours && instant.Compare(horizon) < 0 {
			leftovers[instant] = append(leftovers[instant], entry.Name)
		}
	}
	for instant, names := range leftovers {
		if err := t.removeLeftovers(ctx, instant, names); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) removeLeftovers(ctx context.Context, instant sink.Instant, names []string) error {
	entry, err := t.timeline.Get(ctx, instant)
	if err != nil {
		return err
	}
	switch entry.State {
	case timeline.Cancelled, timeline.Trimmed:
	case timeline.Completed:
		// A job that started from a savepoint may have completed it, and not got any further.
		files, err := decodeFiles(entry.Metadata)
		if err != nil {
			return fmt.Errorf("read the files of instant %s: %w", instant, err)
		}
		if files, err = t.stillStaged(ctx, instant, files); err == nil {
			err = t.publish(ctx, instant, files)
		}
		if err != nil {
			return err
		}
	default:
		return nil // a dead writer began it after the rollback; a later one cancels it
	}
	return t.Storage.Delete(ctx, names...)
}
