package flink

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/twmb/murmur3"
	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/storage"
)

var (
	// ErrNotCanonical is wrapped by the error for a native savepoint or a checkpoint.
	ErrNotCanonical = errors.New("only canonical savepoints can be read; " +
		"make one with `flink savepoint --type canonical JOB_ID TARGET_DIRECTORY`")
	// ErrValueTooLarge is wrapped by the error for a value beyond [Options.MaxValueBytes].
	ErrValueTooLarge = errors.New("a single value exceeds the memory limit")
)

// DefaultMaxValueBytes is the default of [Options.MaxValueBytes].
const DefaultMaxValueBytes = 128 << 20

const concurrentHeaders = 8

// Options adjust [Open]. The zero value is good.
type Options struct {
	// UIDs names operators, which Flink 1.20 stores only as hashes. Each is a
	// uid, an operator ID in hex, or ID=NAME to give any name to that operator.
	UIDs []string
	// MaxValueBytes bounds the memory for one key, value, element of a list
	// state or entry of a map state, both as stored and as decoded. Each item
	// of a collection or a POJO inside it counts for 64 bytes.
	MaxValueBytes int64
}

// Savepoint is an open savepoint. It is read-only and holds nothing that needs
// closing; any goroutine may call its methods and those of its operators.
type Savepoint struct {
	Version      int // of the metadata: 4 for Flink 1.20, 6 for Flink 2.2
	CheckpointID int64
	// Operators includes the stateless ones, and is sorted by label.
	Operators []*Operator
	// UnmatchedUIDs are those of [Options.UIDs] that name no operator: most
	// likely mistyped, so the caller should say so.
	UnmatchedUIDs []string
	// MasterStates counts the states of checkpoint hooks, which are not read.
	MasterStates int
}

// OperatorID is Flink's identifier of an operator.
type OperatorID [16]byte

// IDOf returns the ID that Flink gives to the operator with this uid.
func IDOf(uid string) (id OperatorID) {
	low, high := murmur3.StringSum128(uid)
	binary.LittleEndian.PutUint64(id[:8], low)
	binary.LittleEndian.PutUint64(id[8:], high)
	return id
}

// String returns the ID in hex, as Flink prints it.
func (id OperatorID) String() string { return hex.EncodeToString(id[:]) }

// Operator is one operator of the job.
type Operator struct {
	ID OperatorID
	// UID comes from the savepoint or from [Options.UIDs]. It is empty if neither has it.
	UID string
	// Name is the name in Flink's interface, which only Flink 2.x stores.
	Name string

	Parallelism    int
	MaxParallelism int // the number of key groups
	// Finished is set if the whole operator had finished, and so has no state.
	Finished         bool
	FinishedSubtasks []int

	// States is the union of the subtasks' states, sorted by name.
	States []*State
	// Err says why the states cannot be read, and then States is empty. Other
	// operators are unaffected.
	Err error

	// Bytes is the stored size of what [Operator.Entries] reads.
	Bytes int64
	// These are the sizes of state that only the operator's own code can read,
	// and that Entries leaves out. A source's split enumerator is a coordinator.
	CoordinatorBytes, RawKeyedBytes, RawOperatorBytes int64

	store      storage.Storage
	valueLimit int64
	subtasks   []subtask
}

// Label returns the uid, or the ID in hex if that is unknown.
func (o *Operator) Label() string { return cmp.Or(o.UID, o.ID.String()) }

// Unnamed returns the operators that have states, readable or not, but no known uid.
func (s *Savepoint) Unnamed() []*Operator {
	return slices.DeleteFunc(slices.Clone(s.Operators), func(o *Operator) bool {
		return o.UID != "" || len(o.States) == 0 && o.Err == nil
	})
}

// Open reads the description of the savepoint whose directory is the root of
// store. It reads only files that store lists, and never writes.
func Open(ctx context.Context, store storage.Storage, options Options) (*Savepoint, error) {
	s, err := readMetadata(ctx, store)
	if err == nil {
		err = s.name(options.UIDs)
	}
	for i := 0; err == nil && i < len(s.Operators); i++ {
		o := s.Operators[i]
		o.store, o.valueLimit = store, cmp.Or(max(options.MaxValueBytes, 0), DefaultMaxValueBytes)
		err = o.describe(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open Flink savepoint %s: %w", store.Location(), err)
	}
	return s, nil
}

func readMetadata(ctx context.Context, store storage.Storage) (*Savepoint, error) {
	// Reading comes before listing, which is slow in a large directory given by mistake.
	probe, err := store.Read(ctx, MetadataName, 0, 1)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, fmt.Errorf("give the directory that holds the file %s: %w", MetadataName, err)
	} else if err != nil {
		return nil, err
	}
	_ = probe.Close() // Nothing was written.
	listing, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]int64, len(listing))
	for _, file := range listing {
		sizes[file.Name] = file.Size
	}

	size := sizes[MetadataName]
	c := &cursor{ctx: ctx, store: store, stream: &stream{name: MetadataName, size: size}, stop: size}
	defer c.close()
	c.seek(0, size)
	s, files, err := parseMetadata(c, size)
	if err != nil {
		return nil, c.explain(err)
	}
	for _, file := range files {
		if err := file.resolve(sizes); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// name applies the user's uids, and sorts the operators by the result.
func (s *Savepoint) name(uids []string) error {
	byID := make(map[string]*Operator, len(s.Operators))
	for _, o := range s.Operators {
		byID[o.ID.String()] = o
	}
	for _, uid := range uids {
		id, alias, _ := strings.Cut(uid, "=")
		if o := byID[IDOf(uid).String()]; o != nil {
			o.UID = uid
		} else if o := byID[strings.ToLower(id)]; o != nil {
			o.UID = cmp.Or(alias, o.Label())
		} else if !slices.ContainsFunc(s.Operators, func(o *Operator) bool { return o.UID == uid && uid != "" }) {
			s.UnmatchedUIDs = append(s.UnmatchedUIDs, uid)
		}
	}
	slices.SortFunc(s.Operators, func(a, b *Operator) int { return strings.Compare(a.Label(), b.Label()) })
	for i := 1; i < len(s.Operators); i++ {
		if a, b := s.Operators[i-1], s.Operators[i]; a.Label() == b.Label() {
			return fmt.Errorf("operators %s and %s are both named %q", a.ID, b.ID, a.Label())
		}
	}
	return nil
}

// describe reads the headers. It returns the store's faults; a bad header goes to o.Err.
func (o *Operator) describe(ctx context.Context) error {
	var handles []*handle
	for _, subtask := range o.subtasks {
		handles = append(handles, subtask.keyed, subtask.operator)
	}
	handles = slices.DeleteFunc(handles, func(h *handle) bool { return h == nil })

	problems := make([]error, len(handles))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentHeaders)
	var failed atomic.Bool
	for i, h := range handles {
		if failed.Load() {
			break
		}
		group.Go(func() error {
			c := &cursor{ctx: ctx, store: o.store, stream: h.stream}
			defer c.close()
			if problems[i] = c.explain(h.readHeader(c)); problems[i] != nil {
				failed.Store(true)
			}
			if c.fault != nil {
				return problems[i]
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := cmp.Or(problems...); err != nil {
		o.Err = fmt.Errorf("operator %q: %w", o.Label(), err)
	} else {
		o.mergeStates(handles)
	}
	return nil
}

func (h *handle) readHeader(c *cursor) (err error) {
	if c.stop, err = h.headerSize(); err != nil {
		return err
	}
	c.seek(0, c.stop)
	data := make([]byte, c.stop)
	if _, err := io.ReadFull(c, data); err != nil {
		return err
	}
	keyed := h.elements == nil
	if h.header, err = parseHeader(data, keyed); err != nil {
		return err
	}
	if len(h.header.states) == 0 && len(h.starts) > 0 {
		return errors.New("a stream has data, but its header lists no states")
	}
	if keyed {
		return nil
	}
	described := map[string]bool{}
	for _, state := range h.header.states {
		offsets, ok := h.elements[state.Name]
		if !ok || described[state.Name] || state.Kind == BroadcastState && len(offsets) != 1 {
			return fmt.Errorf("state %q does not match its offsets in the metadata", state.Name)
		}
		described[state.Name] = true
	}
	if len(described) != len(h.elements) {
		return errors.New("the metadata lists an operator state that its stream does not")
	}
	return nil
}

func (o *Operator) mergeStates(handles []*handle) {
	type identity struct {
		name string
		kind StateKind
	}
	known := map[identity]*State{}
	for _, h := range handles {
		for _, l := range h.header.states {
			id := identity{l.Name, l.Kind}
			if known[id] == nil {
				known[id] = new(l.State)
				o.States = append(o.States, known[id])
			}
			l.shared = known[id]
			l.shared.merge(&l.State)
		}
	}
	slices.SortStableFunc(o.States, func(a, b *State) int { return strings.Compare(a.Name, b.Name) })
}
