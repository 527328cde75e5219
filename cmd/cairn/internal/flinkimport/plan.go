package flinkimport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
)

// plan is what an import will do.
type plan struct {
	Options
	operators []*operator
	// matched has the options' names that have met an operator or a state.
	matched map[choice]bool
	// problems stop the import.
	problems []error
	warnings []string
	// done and total count stored bytes, over both passes.
	done, total int64
}

type choice struct{ flag, name string }

type operator struct {
	*flink.Operator
	// key is shared by the keyed states, so that a key is on one task in all of them.
	key     *part
	states  map[*flink.State]*conversion
	ordered []*conversion
	target  *workcopy.Operator
}

// conversion is the plan for one state.
type conversion struct {
	*flink.State
	// name is the state's in Cairn, and label its name in messages and options.
	name, label string
	takeRaw     bool
	// A part that the state does not have is nil.
	key, namespace, mapKey, value *part

	// opaque is the first opaque type in its description or its entries.
	opaque  *flink.Type
	dropped int64
	unsplit bool

	target       *catalog.State
	firstSubtask *int
}

func (p *plan) warn(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

func (p *plan) refuse(format string, args ...any) {
	p.problems = append(p.problems, fmt.Errorf(format, args...))
}

// chosen reports whether an option gives any of the names.
func (p *plan) chosen(flag string, given []string, names ...string) (found bool) {
	for _, name := range names {
		if slices.Contains(given, name) {
			p.matched[choice{flag, name}], found = true, true
		}
	}
	return found
}

// checkChoices refuses a name that is most likely mistyped.
func (p *plan) checkChoices() error {
	var unmatched []error
	check := func(flag, what string, given []string) {
		for _, name := range given {
			if !p.matched[choice{flag, name}] {
				unmatched = append(unmatched, fmt.Errorf("--%s %q names no %s", flag, name, what))
			}
		}
	}
	check("skip-operator", "operator of the savepoint", p.SkipOperators)
	check("skip", "state of the imported operators", p.Skip)
	check("raw", "state that is being imported", p.Raw)
	check("as-json", "state that is being imported", p.AsJSON)
	return errors.Join(unmatched...)
}

func (p *plan) choose(savepoint *flink.Savepoint) {
	for _, uid := range savepoint.UnmatchedUIDs {
		p.refuse("--uid %q names no operator of the savepoint", uid)
	}
	if savepoint.MasterStates > 0 {
		p.warn("the states of %d checkpoint hooks are left out: only their own code can read them", savepoint.MasterStates)
	}
	for _, o := range savepoint.Operators {
		if p.chosen("skip-operator", p.SkipOperators, o.Label(), o.ID.String()) {
			p.warn("operator %q is skipped", o.Label())
			continue
		}
		p.noteUnreadable(o)
		chosen := &operator{Operator: o, states: map[*flink.State]*conversion{}}
		for _, s := range o.States {
			p.chooseState(chosen, s)
		}
		if len(chosen.ordered) == 0 {
			continue
		}
		if o.UID == "" {
			p.warn("the operator %s has no uid in the savepoint, and keeps that ID as its name; give its uid with --uid, or a name with --uid %[1]s=NAME", o.ID)
		}
		p.operators, p.total = append(p.operators, chosen), p.total+2*o.Bytes
	}
}

func (p *plan) noteUnreadable(o *flink.Operator) {
	if o.Err != nil {
		p.refuse("%w; to leave it out, give --skip-operator %q", o.Err, o.Label())
	}
	if streams := o.RawKeyedBytes + o.RawOperatorBytes; streams > 0 && p.SkipStreams {
		p.warn("operator %q: %d bytes of raw state streams are skipped", o.Label(), streams)
	} else if streams > 0 {
		p.refuse("operator %q has %d bytes in raw state streams, which only its own code can read; to leave them out, give --skip-streams", o.Label(), streams)
	}
	if o.CoordinatorBytes > 0 {
		p.warn("operator %q: %d bytes of coordinator state, such as a source's unassigned splits, are left out: only its own code can read them",
			o.Label(), o.CoordinatorBytes)
	}
	if o.Finished || len(o.FinishedSubtasks) > 0 {
		p.warn("operator %q had finished, in all or some of its subtasks; in Cairn its tasks run again", o.Label())
	}
}

func (p *plan) chooseState(o *operator, from *flink.State) {
	s := &conversion{State: from, name: from.Name, label: o.Label() + "/" + from.Name, opaque: from.Opaque}
	if p.chosen("skip", p.Skip, s.name, s.label) {
		p.warn("state %q is skipped", s.label)
		return
	}
	s.takeRaw = p.chosen("raw", p.Raw, s.name, s.label)
	asJSON := p.chosen("as-json", p.AsJSON, s.name, s.label)
	if from.Kind.IsKeyed() {
		o.key = cmp.Or(o.key, newPart(from.Key))
		s.key = o.key
	}
	s.namespace, s.mapKey = newPart(from.Namespace), newPart(from.MapKey)
	if !from.Kind.IsTimers() {
		s.value = newValuePart(from.Value)
		s.value.forceJSON, s.value.mixed = asJSON, from.Mixed
	}
	// Flink keeps the names of keyed state, operator lists and broadcast state apart.
	clashes := func(other *flink.State) bool { return other != from && other.Name == from.Name }
	if !from.Kind.IsKeyed() && slices.ContainsFunc(o.States, clashes) {
		s.name += "-" + string(kinds[from.Kind])
		p.warn("state %q shares its name with another, and is named %q", s.label, s.name)
	}
	o.states[from], o.ordered = s, append(o.ordered, s)
}

func (p *plan) scan(o *operator, survey bool) flink.Scan {
	return flink.Scan{
		Want:          func(s *flink.State) bool { return o.states[s] != nil },
		DiscardOpaque: survey,
		Progress: func(bytes int64) {
			if p.done += bytes; p.Progress != nil {
				p.Progress(p.done, p.total)
			}
		},
	}
}

func (p *plan) drops(entry *flink.Entry) bool { return p.DropNulls && entry.Value.IsNull() }

// survey reads all of an operator, and settles its codecs.
func (p *plan) survey(ctx context.Context, o *operator) error {
	for entry, err := range o.Entries(ctx, p.scan(o, true)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		s := o.states[entry.State]
		if p.drops(entry) {
			s.dropped++
			continue
		}
		s.unsplit = s.unsplit || entry.Unsplit
		s.opaque = cmp.Or(s.opaque,
			s.key.observe(entry.Key), s.namespace.observe(entry.Namespace), s.mapKey.observe(entry.MapKey), s.value.observe(entry.Value))
	}
	o.key.settle(false)
	for _, s := range o.ordered {
		s.namespace.settle(false)
		s.mapKey.settle(false)
		s.value.settle(true)
		p.review(s)
	}
	return nil
}

var opaqueCauses = map[flink.Reason]string{
	flink.Kryo:     "was written by Kryo",
	flink.Custom:   "was written by a custom serializer",
	flink.Subclass: "holds a POJO subclass that the savepoint does not describe",
}

func (p *plan) review(s *conversion) {
	if s.opaque != nil && !s.takeRaw {
		p.refuse("state %q %s (%q), which only Java can read; give --skip %[1]q, or --raw %[1]q to take its bytes",
			s.label, opaqueCauses[s.opaque.Reason], s.opaque.Class)
		return
	}
	if s.opaque != nil {
		p.warn("state %q %s, and has the bytes that Flink stored", s.label, opaqueCauses[s.opaque.Reason])
	} else if s.takeRaw {
		p.warn("state %q can be decoded, so --raw changes nothing", s.label)
	}
	if s.unsplit {
		p.warn("state %q: only Java can tell where its elements end, so one entry holds them all, without a TTL stamp", s.label)
	}
	if s.dropped > 0 {
		p.warn("state %q: %d entries with a null value are dropped", s.label, s.dropped)
	}
	for i, part := range []*part{s.key, s.namespace, s.mapKey, s.value} {
		what := []string{"keys", "namespaces", "map keys", "values"}[i]
		if part != nil && part.displaced != "" {
			p.warn("state %q: some of its %s hold a null or are of another type, so their codec is json and not %s", s.label, what, part.displaced)
		}
		if part.codec() == "json" && len(part.nonFinite) > 0 {
			p.warn(`state %q: its %s have the string "NaN", "Infinity" or "-Infinity" in place of some numbers, so those are declared as json.RawMessage`, s.label, what)
		}
	}
}
