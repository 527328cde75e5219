// Package flinkimport turns a canonical savepoint of Flink into Cairn's state.
//
// It reads the savepoint twice. The survey finds the nulls and the opaque values,
// which decide each state's codecs and whether anything would be lost. The second
// pass converts the entries. docs/from-flink.md has the table of types.
package flinkimport

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/tool/builtin"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
)

// Options says what to do with state that has no plain counterpart. Errors name
// each option by its flag. A state is named as STATE, in any operator, or as OPERATOR/STATE.
type Options struct {
	// Skip and SkipOperators name what to leave out.
	Skip, SkipOperators []string
	// Raw names states whose opaque parts are taken as the bytes that Flink stored.
	Raw []string
	// AsJSON names states whose values get the json codec, whatever their type.
	AsJSON []string
	// DropNulls leaves out entries whose value is null, so that their states keep a plain codec.
	DropNulls bool
	// SkipStreams leaves out what an operator wrote to Flink's raw state streams.
	SkipStreams bool

	// KeyGroups defaults to the highest maximum parallelism of the imported operators.
	KeyGroups int
	Scratch   workcopy.Scratch
	// Progress, if not nil, hears of the stored bytes passed in both passes. Calls do not overlap.
	Progress func(done, total int64)
}

// Result is an import, whose Copy the caller closes.
type Result struct {
	Copy *workcopy.Copy
	// Declarations has the Go call that opens each state.
	Declarations map[*catalog.State]string
	// Warnings name all that was left out, or needs care.
	Warnings []string
}

var kinds = map[flink.StateKind]catalog.Kind{
	flink.ValueState: catalog.Value, flink.ListState: catalog.List, flink.MapState: catalog.Map,
	flink.ReducingState: catalog.Reducing, flink.AggregatingState: catalog.Aggregating,
	flink.EventTimers: catalog.EventTimers, flink.ProcessingTimers: catalog.ProcessingTimers,
	flink.OperatorList: catalog.SplitList, flink.UnionList: catalog.UnionList, flink.BroadcastState: catalog.BroadcastMap,
}

// Import converts a savepoint. If any state would be lost that the options do
// not give up, it converts nothing, and the error names all such state.
func Import(ctx context.Context, savepoint *flink.Savepoint, options Options) (*Result, error) {
	p := &plan{Options: options, matched: map[choice]bool{}}
	p.choose(savepoint)
	if err := p.checkChoices(); err != nil {
		return nil, err
	}
	for _, o := range p.operators {
		if err := p.survey(ctx, o); err != nil {
			return nil, err
		}
	}
	if len(p.problems) > 0 {
		return nil, errors.Join(p.problems...)
	}
	if len(p.operators) == 0 {
		return nil, errors.New("the savepoint has no state to import")
	}
	keyGroups := 0
	for _, o := range p.operators {
		keyGroups = max(keyGroups, o.MaxParallelism)
	}
	c, err := workcopy.New(cmp.Or(options.KeyGroups, keyGroups), options.Scratch)
	if err != nil {
		return nil, err
	}
	result := &Result{Copy: c, Declarations: map[*catalog.State]string{}}
	if err := p.convert(ctx, result, savepoint.CheckpointID); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	result.Warnings = p.warnings
	return result, nil
}

func (p *plan) convert(ctx context.Context, result *Result, id int64) (err error) {
	if id > 0 {
		result.Copy.ID = ref.CheckpointID(id)
	}
	for _, o := range p.operators {
		if o.target, err = result.Copy.Add(o.Label(), o.Parallelism); err != nil {
			return err
		}
		for _, s := range o.ordered {
			if s.target, err = o.target.Declare(ctx, s.describe()); err != nil {
				return fmt.Errorf("operator %q: %w", o.Label(), err)
			}
			result.Declarations[s.target] = s.declaration()
		}
	}
	for _, o := range p.operators {
		if err := p.copyEntries(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

func (s *conversion) describe() catalog.State {
	description := catalog.State{Name: s.name, Kind: kinds[s.Kind], Key: s.key.codec(), Namespace: s.namespace.codec(), MapKey: s.mapKey.codec()}
	if s.value != nil {
		description.Values = []string{s.value.codec()}
	}
	return description
}

func (s *conversion) declaration() string {
	types := builtin.JSONTypes{Key: s.key.goType(), Namespace: s.namespace.goType(), MapKey: s.mapKey.goType(), Value: s.value.goType()}
	if s.TTL {
		return builtin.Declaration(s.target, types, "state.TTL{After: ttl}")
	}
	return builtin.Declaration(s.target, types)
}

func (p *plan) copyEntries(ctx context.Context, o *operator) error {
	var e workcopy.Entry
	for entry, err := range o.Entries(ctx, p.scan(o, false)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		s := o.states[entry.State]
		if p.drops(entry) {
			continue
		}
		s.fill(&e, entry)
		if err := o.insert(s, &e); err != nil {
			return fmt.Errorf("operator %q: %w", o.Label(), err)
		}
	}
	return nil
}

// fill reuses the buffers of e.
func (s *conversion) fill(e *workcopy.Entry, entry *flink.Entry) {
	*e = workcopy.Entry{
		State: s.target, Task: entry.Subtask,
		Key:       s.key.append(e.Key[:0], entry.Key),
		Namespace: s.namespace.append(e.Namespace[:0], entry.Namespace),
		MapKey:    s.mapKey.append(e.MapKey[:0], entry.MapKey),
		Value:     e.Value[:0],
	}
	switch {
	case s.value == nil:
		e.At = entry.Value.Int
	case s.value.raw:
		e.Value = append(e.Value, entry.RawValue...)
	default:
		e.Value = s.value.append(e.Value, entry.Value)
	}
	// The stamp of an unsplit list is its first element's, and would expire the later ones early.
	if entry.HasTTL && !entry.Unsplit {
		e.Header = layout.Header{Clock: layout.ProcessingTime, Timestamp: entry.TTLTimestamp}
	}
}

// insert also gives one subtask's broadcast state to those that had finished, for which Flink keeps none.
func (o *operator) insert(s *conversion, e *workcopy.Entry) error {
	err := o.target.Insert(e)
	if s.Kind != flink.BroadcastState {
		return err
	}
	if s.firstSubtask == nil {
		s.firstSubtask = new(e.Task)
	}
	if e.Task == *s.firstSubtask {
		for _, e.Task = range o.FinishedSubtasks {
			err = cmp.Or(err, o.target.Insert(e))
		}
	}
	return err
}
