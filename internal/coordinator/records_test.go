package coordinator

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	headFormat      = wire.Format[heads.Head]{Magic: "CAIRNHED", Version: 2}
	savepointFormat = wire.Format[manifests.Manifest]{Magic: "CAIRNSAV", Version: 2}
	listsFormat     = wire.Format[[]taskstate.List]{Magic: "CAIRNOPS", Version: 2}
	shelvedFormat   = wire.Format[manifests.Manifest]{Magic: "CAIRNCHK", Version: 1}
)

func sampleManifest() *manifests.Manifest {
	task := func(groups ref.Range) manifests.TaskState {
		return manifests.TaskState{
			Parts: []ref.Part{{
				Groups: groups,
				Base:   &ref.Base{End: 3, Files: []ref.File{{Name: "000001.sst", Object: ref.Object{Name: "data/1-1-0", Size: 9}}}},
				Log:    []ref.Segment{{Position: 3, Object: ref.Object{Name: "data/1-1-1"}}, {Position: 4, Object: ref.Object{Name: "data/1-1-2"}}},
			}},
			Unkeyed: taskstate.Unkeyed{Lists: []taskstate.List{{Name: "offsets", Mode: taskstate.Split, Elements: [][]byte{{1}, {2}}}}},
		}
	}
	return &manifests.Manifest{
		ID: 7, Lineage: "L", KeyGroups: 8, KeyGroupFunction: statebackend.KeyGroupFunction, SavepointID: "S",
		Operators: []manifests.OperatorState{{Name: "op", Tasks: []manifests.TaskState{task(ref.Range{End: 4}), task(ref.Range{Start: 4, End: 8})}}},
	}
}

// resealed corrects a record's checksum, as a forger or a later release would.
func resealed(record []byte) []byte {
	if len(record) < 8 {
		return record
	}
	body := bytes.Clone(record[:len(record)-8])
	return binary.BigEndian.AppendUint64(body, xxh3.Hash(body))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func holding(t *testing.T, name string, record []byte) storage.Storage {
	t.Helper()
	store := storage.NewMemory()
	if err := objects.CreateRecord(t.Context(), store, name, record); err != nil {
		t.Fatal(err)
	}
	return store
}

func TestAnUnsoundManifestIsDamage(t *testing.T) {
	for i, test := range []struct {
		want   string
		change func(m *manifests.Manifest, part *ref.Part)
	}{
		{"gap", func(_ *manifests.Manifest, p *ref.Part) { p.Log = p.Log[1:] }},
		{"gap", func(_ *manifests.Manifest, p *ref.Part) { p.Base = nil }},
		{"unsafe name", func(_ *manifests.Manifest, p *ref.Part) { p.Log[0].Object.Name = "../other/data/1-1-1" }},
		{"unsafe name", func(_ *manifests.Manifest, p *ref.Part) { p.Log[0].Object.Name = "/etc/hostname" }},
		{"unsafe name", func(_ *manifests.Manifest, p *ref.Part) { p.Log[0].Object.Name = `..\x` }},
		{"unsafe name", func(_ *manifests.Manifest, p *ref.Part) { p.Base.Files[0].Name = "sub/000001.sst" }},
		{"unsafe name", func(_ *manifests.Manifest, p *ref.Part) { p.Base.Files[0].Name = ".." }},
		{"negative size", func(_ *manifests.Manifest, p *ref.Part) { p.Log[0].Object.Size = -1 }},
		{"end at key group 3", func(_ *manifests.Manifest, p *ref.Part) { p.Groups.End = 3 }},
		{"key groups", func(m *manifests.Manifest, _ *ref.Part) { m.KeyGroups = 0 }},
		{"two operators", func(m *manifests.Manifest, _ *ref.Part) { m.Operators = append(m.Operators, m.Operators[0]) }},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			manifest := sampleManifest()
			test.change(manifest, &manifest.Operators[0].Tasks[0].Parts[0])
			_, savepointErr := readSavepoint(t.Context(), holding(t, objectname.SavepointManifest, must(savepointFormat.Encode(manifest))))
			_, headErr := heads.Read(t.Context(), holding(t, chain.Name(1), must(headFormat.Encode(&heads.Head{Number: 1, Checkpoints: []*manifests.Manifest{manifest}}))))
			for _, err := range []error{savepointErr, headErr} {
				if _, damage := errors.AsType[*ref.DamageError](err); !damage || !strings.Contains(err.Error(), test.want) {
					t.Errorf("got %v, want damage that says %q", err, test.want)
				}
			}
		})
	}
}

func TestEveryTruncationAndFlippedBitOfAHeadIsDamage(t *testing.T) {
	record := must(headFormat.Encode(&heads.Head{Number: 1, Checkpoints: []*manifests.Manifest{sampleManifest()}}))
	if _, err := heads.Read(t.Context(), holding(t, chain.Name(1), record)); err != nil {
		t.Fatal(err)
	}
	for i := range record {
		flipped := bytes.Clone(record)
		flipped[i] ^= 1 << (i % 8)
		for _, bad := range [][]byte{record[:i], flipped} {
			_, err := heads.Read(t.Context(), holding(t, chain.Name(1), bad))
			if _, damage := errors.AsType[*ref.DamageError](err); !damage {
				t.Fatalf("at byte %d: got %v", i, err)
			}
		}
	}
}

func TestANewerFormatIsRefusedAndNeverDiscarded(t *testing.T) {
	record := must(headFormat.Encode(&heads.Head{Number: 1}))
	record[9]++
	_, err := Open(t.Context(), Config{
		Storage:   holding(t, chain.Name(1), resealed(record)),
		Operators: []checkpoint.Operator{{Name: "op", Parallelism: 1, Source: true}},
		Start:     checkpoint.Start{Empty: true, DiscardDamaged: true},
	})
	if !errors.Is(err, ref.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}

	trigger := must(message.TriggerFormat.Encode(&message.Trigger{ID: 1}))
	trigger[9]++
	if err := new(checkpoint.Trigger).UnmarshalBinary(resealed(trigger)); !errors.Is(err, ref.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}
}

func TestDecodingReplacesAReusedMessage(t *testing.T) {
	command := sealed.In[checkpoint.Command](message.Command{Completed: new(ref.CheckpointID(1))})
	halt := must(message.CommandFormat.Encode(&message.Command{Halt: &message.Halt{Cause: message.CauseOf(fmt.Errorf("why: %w", checkpoint.ErrFenced))}}))
	if err := command.UnmarshalBinary(halt); err != nil || sealed.Open(command).Completed != nil || !errors.Is(sealed.Open(command).Halt.Cause.Err(), checkpoint.ErrFenced) {
		t.Fatalf("got %+v, %v", command, err)
	}
}

// FuzzRecords gives each decoder input with a right checksum, and uses whatever is accepted.
func FuzzRecords(f *testing.F) {
	manifest := sampleManifest()
	unkeyed := &manifest.Operators[0].Tasks[0].Unkeyed
	unkeyed.Lists = append(unkeyed.Lists, taskstate.List{Name: "shards", Mode: taskstate.Union, Elements: [][]byte{{1}, {2}}, Inherited: 1})
	unkeyed.Cohorts = []taskstate.Cohort{{Groups: ref.Range{End: 1}}, {Groups: ref.Range{Start: 1, End: 4}, Watermark: new(int64(5))}}
	state := manifest.Operators[0].Tasks[0]
	f.Add(must(headFormat.Encode(&heads.Head{Number: 1, Checkpoints: []*manifests.Manifest{manifest}, Origins: []heads.Origin{{SavepointID: "S"}}})))
	f.Add(must(savepointFormat.Encode(manifest)))
	f.Add(must(listsFormat.Encode(&state.Unkeyed.Lists)))
	f.Add(must(message.AssignmentFormat.Encode(&message.Assignment{Task: ref.TaskID{Operator: "op"}, Parallelism: 2, KeyGroups: 8, State: state})))
	f.Add(must(message.ReportFormat.Encode(&message.Report{Kind: message.Acknowledge, State: &state})))
	f.Add(must(message.CommandFormat.Encode(&message.Command{Trigger: &message.Trigger{ID: 1, Savepoint: &message.SavepointTarget{ID: "S"}}})))
	f.Add(must(message.TriggerFormat.Encode(&message.Trigger{ID: 1})))
	f.Fuzz(func(t *testing.T, record []byte) {
		record = resealed(record)
		var accepted []*manifests.Manifest
		if head, err := heads.Decode(1, record); err == nil {
			accepted = head.Checkpoints
		}
		if manifest, err := readSavepoint(t.Context(), holding(t, objectname.SavepointManifest, record)); err == nil {
			accepted = append(accepted, manifest)
		}
		for _, manifest := range accepted {
			for _, operator := range manifest.Operators {
				parallelism := min(3, manifest.KeyGroups)
				plan, _ := manifest.Plan(t.Context(), storage.NewMemory(), operator.Name, parallelism)
				for i, task := range plan {
					if err := task.Validate(statebackend.GroupsOf(i, manifest.KeyGroups, parallelism)); err != nil {
						t.Fatalf("a sound manifest gave an unsound plan: %v", err)
					}
				}
			}
		}
		var assignment message.Assignment
		if message.AssignmentFormat.Decode(record, &assignment) == nil && assignment.Validate() == nil && assignment.Groups().Len() == 0 {
			t.Fatal("a sound assignment has no key groups")
		}
		var report message.Report
		if message.ReportFormat.Decode(record, &report) == nil {
			_ = report.Validate(ref.Range{End: 4})
		}
		_ = new(checkpoint.Command).UnmarshalBinary(record)
		_ = new(checkpoint.Trigger).UnmarshalBinary(record)
		_, _ = manifests.TaskState{Spilled: &ref.Object{Name: "lists", Size: int64(len(record)), Checksum: xxh3.Hash(record)}}.Unspill(t.Context(), holding(t, "lists", record))
	})
}

// FuzzLocation adds an object to a location that has a shelf and a mark, or replaces one.
func FuzzLocation(f *testing.F) {
	head := heads.Head{Number: 1, Epoch: 1, Token: strings.Repeat("T", 26), Lineage: "L", Checkpoints: []*manifests.Manifest{sampleManifest(), sampleManifest()}}
	head.Reshelve()
	first := must(head.Encode())
	head.Follow(chain.LinkTo(1, first))
	sound := map[string][]byte{
		chain.Name(1):      first,
		chain.Name(2):      must(head.Encode()),
		head.Shelf.Name(0): must(shelvedFormat.Encode(sampleManifest())),
		"marks/0":          must(wire.Format[struct{}]{Magic: "CAIRNMRK", Version: 1}.Encode(&struct{}{})),
	}
	for name, record := range sound {
		f.Add(name, record)
	}
	f.Fuzz(func(t *testing.T, name string, record []byte) {
		stored, store := maps.Clone(sound), storage.NewMemory()
		stored[name] = resealed(record)
		for name, record := range stored {
			if objects.CreateRecord(t.Context(), store, name, record) != nil {
				return
			}
		}
		found, err := heads.Read(t.Context(), store)
		if err == nil {
			_, err = heads.Chain(store).Check(t.Context(), found.Number)
		}
		if _, damaged := errors.AsType[*ref.DamageError](err); err != nil && !damaged && !errors.Is(err, ref.ErrNewerFormat) {
			t.Fatalf("an error of no known kind: %v", err)
		}
		if maps.EqualFunc(stored, sound, bytes.Equal) && (err != nil || len(found.Checkpoints) != 2) {
			t.Fatalf("a sound location reads as %+v, %v", found, err)
		}
	})
}
