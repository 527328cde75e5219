package timeline

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// kind ends a record's name, which is PREFIX/STREAM/EPOCH-NUMBER.KIND.
type kind string

const (
	// ownerKind lets the writers of its epoch begin.
	ownerKind kind = "owner"
	// floorKind is how version 1 said that the instants before it had been trimmed.
	floorKind    kind = "floor"
	inFlightKind kind = "inflight"
	abortedKind  kind = "aborted"
	// outcomeKind is the one name that completion and cancellation compete for.
	outcomeKind kind = "outcome"
)

// body is a record's content. Only that of a completion has anything in it.
type body struct {
	CommitID string `cbor:"1,keyasint,omitempty"`
	Metadata []byte `cbor:"2,keyasint,omitempty"`
}

var (
	// instantFormat is for the records of instants, which are the same as in version 1.
	instantFormat = wire.Format[body]{Magic: "CAIRNTML", Version: 1}
	// layoutFormat is for all others. An owner's keeps the first release from taking the stream over.
	layoutFormat = wire.Format[body]{Magic: "CAIRNTML", Version: 2}
)

type record struct {
	instant sink.Instant
	kind    kind
}

func (t *Timeline) directory(stream string) string { return t.prefix + stream + "/" }

func (t *Timeline) name(r record) string {
	return fmt.Sprintf("%s%010d-%010d.%s", t.directory(r.instant.Stream), r.instant.Epoch, r.instant.Number, r.kind)
}

// parse reads the name of one of a stream's records.
func (t *Timeline) parse(stream, name string) (r record, ok bool) {
	r.instant.Stream = stream
	_, err := fmt.Sscanf(strings.TrimPrefix(name, t.directory(stream)), "%d-%d.%s", &r.instant.Epoch, &r.instant.Number, &r.kind)
	return r, err == nil && t.name(r) == name
}

func ownerRecord(stream string, epoch ref.Epoch) record {
	return record{sink.Instant{Stream: stream, Epoch: epoch}, ownerKind}
}

// owners has passed the epochs that are fenced.
func (t *Timeline) owners(stream string) counter { return counter{t, t.directory(stream) + "fenced/"} }

// floor has passed the numbers of the instants that are trimmed.
func (t *Timeline) floor(stream string) counter { return counter{t, t.directory(stream) + "trimmed/"} }

// layoutName is the record, never deleted, which says that a stream has those two counters.
func (t *Timeline) layoutName(stream string) string { return t.directory(stream) + "layout" }

func checkStream(stream string) error {
	if stream == "" || strings.ContainsAny(stream, `/\.`) {
		return fmt.Errorf("%q is not the name of a stream", stream)
	}
	return nil
}

func (t *Timeline) create(ctx context.Context, name string, format wire.Format[body], content body) error {
	data, err := format.Encode(&content)
	if err != nil {
		return err
	}
	return objects.CreateRecord(ctx, t.store, name, data)
}

// ensure stores a record, unless its name is taken.
func (t *Timeline) ensure(ctx context.Context, name string, format wire.Format[body], content body) error {
	if err := t.create(ctx, name, format, content); !errors.Is(err, storage.ErrExists) {
		return err
	}
	return nil
}

// note stores a record of an instant, unless its name is taken.
func (t *Timeline) note(ctx context.Context, r record, content body) error {
	return t.ensure(ctx, t.name(r), instantFormat, content)
}

func (t *Timeline) read(ctx context.Context, name string) (content body, found bool, err error) {
	data, err := objects.ReadRecord(ctx, t.store, name)
	if errors.Is(err, storage.ErrNotFound) {
		return body{}, false, nil
	} else if err != nil {
		return body{}, false, err
	}
	if err = layoutFormat.Decode(data, &content); err != nil {
		err = objects.Unreadable(name, err)
	}
	return content, true, err
}

// recorded ranks the records of an instant. They count for nothing if it is trimmed:
// one may be missing, or have been written late, after the real one was deleted.
func (t *Timeline) recorded(ctx context.Context, instant sink.Instant) (Entry, error) {
	outcome, found, err := t.read(ctx, t.name(record{instant, outcomeKind}))
	switch {
	case err != nil:
		return Entry{}, err
	case found && outcome.CommitID == "":
		return Entry{State: Cancelled}, nil
	case found:
		return Entry{State: Completed, CommitID: outcome.CommitID, Metadata: outcome.Metadata}, nil
	}
	if found, err = objects.Exists(ctx, t.store, t.name(record{instant, abortedKind})); found {
		return Entry{State: Aborted}, err
	} else if err != nil {
		return Entry{}, err
	}
	if found, err = objects.Exists(ctx, t.store, t.name(record{instant, inFlightKind})); found {
		return Entry{State: InFlight}, err
	}
	return Entry{State: Absent}, err
}

// view is what has been seen of a stream. All of it was stored at some time, but more may be.
type view struct {
	records         map[record]bool
	fenced, trimmed map[mark]bool
}

func newView() view { return view{map[record]bool{}, map[mark]bool{}, map[mark]bool{}} }

// list adds a listing of the stream to v.
func (t *Timeline) list(ctx context.Context, stream string, v view) error {
	entries, err := t.store.List(ctx, t.directory(stream))
	for _, entry := range entries {
		if r, ours := t.parse(stream, entry.Name); ours {
			v.records[r] = true
		} else if m, ours := t.owners(stream).parse(entry.Name); ours {
			v.fenced[m] = true
		} else if m, ours := t.floor(stream).parse(entry.Name); ours {
			v.trimmed[m] = true
		}
	}
	return err
}

// latest returns the instant of the latest record of a kind, or the zero one.
func (v view) latest(k kind) (latest sink.Instant) {
	for r := range v.records {
		if r.kind == k && latest.Compare(r.instant) <= 0 {
			latest = r.instant
		}
	}
	return latest
}

// floor returns a number below which every instant may be trimmed, as somebody has begun to.
func (v view) floor() (floor uint64) {
	for m := range v.trimmed {
		floor = max(floor, m.end())
	}
	return floor
}
