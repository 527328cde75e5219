package timeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// kind ends a record's name, which is PREFIX/STREAM/EPOCH-NUMBER.KIND.
type kind string

const (
	// ownerKind fences the epochs below its own.
	ownerKind kind = "owner"
	// floorKind says that the instants before it have been trimmed.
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

var recordFormat = wire.Format[body]{Magic: "CAIRNTML", Version: 1}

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

// create stores a record, unless its name is taken.
func (t *Timeline) create(ctx context.Context, r record, content body) error {
	data, err := recordFormat.Encode(&content)
	if err == nil {
		err = t.store.Create(ctx, t.name(r), bytes.NewReader(data), int64(len(data)))
	}
	if errors.Is(err, storage.ErrExists) {
		return nil
	}
	return err
}

func (t *Timeline) read(ctx context.Context, r record) (content body, err error) {
	reader, err := t.store.Read(ctx, t.name(r), 0, wire.MaxSize)
	if err != nil {
		return body{}, err
	}
	data, err := io.ReadAll(reader)
	if err = errors.Join(err, reader.Close()); err != nil {
		return body{}, err
	}
	if err = recordFormat.Decode(data, &content); errors.Is(err, ref.ErrNewerFormat) {
		err = fmt.Errorf("%s: %w", t.name(r), err)
	} else if err != nil {
		err = &ref.DamageError{Object: t.name(r), Err: err}
	}
	return content, err
}

// view is one listing of a stream.
type view struct {
	// records is in the order of their instants.
	records []record
	present map[record]bool
	owner   ref.Epoch
	floor   sink.Instant
}

func (t *Timeline) list(ctx context.Context, stream string) (view, error) {
	if stream == "" || strings.ContainsAny(stream, `/\.`) {
		return view{}, fmt.Errorf("%q is not the name of a stream", stream)
	}
	entries, err := t.store.List(ctx, t.directory(stream))
	v := view{present: map[record]bool{}}
	for _, entry := range entries {
		r, ours := t.parse(stream, entry.Name)
		if !ours {
			continue
		}
		v.records, v.present[r] = append(v.records, r), true
		if r.kind == ownerKind {
			v.owner = max(v.owner, r.instant.Epoch)
		} else if r.kind == floorKind && v.floor.Compare(r.instant) < 0 {
			v.floor = r.instant
		}
	}
	slices.SortStableFunc(v.records, func(a, b record) int { return a.instant.Compare(b.instant) })
	return v, err
}

// listAs lists a stream for its owner in the given epoch.
func (t *Timeline) listAs(ctx context.Context, stream string, epoch ref.Epoch) (view, error) {
	v, err := t.list(ctx, stream)
	if err == nil && v.owner > epoch {
		err = fmt.Errorf("%w: the timeline belongs to epoch %d, not %d", cairn.ErrFenced, v.owner, epoch)
	}
	return v, err
}

func (v view) trimmed(instant sink.Instant) bool { return instant.Compare(v.floor) < 0 }

// entry ranks what a view shows of an instant. A record below the floor counts
// for nothing: it may have been written late, after the real one was trimmed.
func (t *Timeline) entry(ctx context.Context, v view, instant sink.Instant) (Entry, error) {
	switch {
	case v.trimmed(instant):
		return Entry{State: Trimmed}, nil
	case v.present[record{instant, outcomeKind}]:
		outcome, err := t.read(ctx, record{instant, outcomeKind})
		if err != nil {
			return Entry{}, err
		}
		if outcome.CommitID == "" {
			return Entry{State: Cancelled}, nil
		}
		return Entry{State: Completed, CommitID: outcome.CommitID, Metadata: outcome.Metadata}, nil
	case v.present[record{instant, abortedKind}]:
		return Entry{State: Aborted}, nil
	case v.present[record{instant, inFlightKind}]:
		return Entry{State: InFlight}, nil
	}
	return Entry{State: Absent}, nil
}
