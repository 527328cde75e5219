package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func sampleManifest() *Manifest {
	task := func(groups ref.Range) TaskState {
		return TaskState{
			Parts: []ref.Part{{
				Groups: groups,
				Base:   &ref.Base{End: 3, Files: []ref.File{{Name: "000001.sst", Object: ref.Object{Name: "data/1-1-0", Size: 9}}}},
				Log:    []ref.Segment{{Position: 3, Object: ref.Object{Name: "data/1-1-1"}}, {Position: 4, Object: ref.Object{Name: "data/1-1-2"}}},
			}},
			Unkeyed: ref.Unkeyed{Lists: []ref.List{{Name: "offsets", Mode: ref.Split, Elements: [][]byte{{1}, {2}}}}},
		}
	}
	return &Manifest{
		ID: 7, Lineage: "L", KeyGroups: 8, KeyGroupFunction: statebackend.KeyGroupFunction, SavepointID: "S",
		Operators: []OperatorState{{Name: "op", Tasks: []TaskState{task(ref.Range{End: 4}), task(ref.Range{Start: 4, End: 8})}}},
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
		change func(m *Manifest, part *ref.Part)
	}{
		{"gap", func(_ *Manifest, p *ref.Part) { p.Log = p.Log[1:] }},
		{"gap", func(_ *Manifest, p *ref.Part) { p.Base = nil }},
		{"unsafe name", func(_ *Manifest, p *ref.Part) { p.Log[0].Object.Name = "../other/data/1-1-1" }},
		{"unsafe name", func(_ *Manifest, p *ref.Part) { p.Log[0].Object.Name = "/etc/hostname" }},
		{"unsafe name", func(_ *Manifest, p *ref.Part) { p.Log[0].Object.Name = `..\x` }},
		{"unsafe name", func(_ *Manifest, p *ref.Part) { p.Base.Files[0].Name = "sub/000001.sst" }},
		{"unsafe name", func(_ *Manifest, p *ref.Part) { p.Base.Files[0].Name = ".." }},
		{"negative size", func(_ *Manifest, p *ref.Part) { p.Log[0].Object.Size = -1 }},
		{"end at key group 3", func(_ *Manifest, p *ref.Part) { p.Groups.End = 3 }},
		{"key groups", func(m *Manifest, _ *ref.Part) { m.KeyGroups = 0 }},
		{"two operators", func(m *Manifest, _ *ref.Part) { m.Operators = append(m.Operators, m.Operators[0]) }},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			manifest := sampleManifest()
			test.change(manifest, &manifest.Operators[0].Tasks[0].Parts[0])
			_, savepointErr := ReadSavepoint(t.Context(), holding(t, SavepointManifest, must(savepointFormat.Encode(manifest))))
			_, headErr := ReadHead(t.Context(), holding(t, chain.Name(1), must(headFormat.Encode(&Head{Number: 1, Checkpoints: []*Manifest{manifest}}))))
			for _, err := range []error{savepointErr, headErr} {
				if _, damage := errors.AsType[*ref.DamageError](err); !damage || !strings.Contains(err.Error(), test.want) {
					t.Errorf("got %v, want damage that says %q", err, test.want)
				}
			}
		})
	}
}

func TestEveryTruncationAndFlippedBitOfAHeadIsDamage(t *testing.T) {
	record := must(headFormat.Encode(&Head{Number: 1, Checkpoints: []*Manifest{sampleManifest()}}))
	if _, err := ReadHead(t.Context(), holding(t, chain.Name(1), record)); err != nil {
		t.Fatal(err)
	}
	for i := range record {
		flipped := bytes.Clone(record)
		flipped[i] ^= 1 << (i % 8)
		for _, bad := range [][]byte{record[:i], flipped} {
			_, err := ReadHead(t.Context(), holding(t, chain.Name(1), bad))
			if _, damage := errors.AsType[*ref.DamageError](err); !damage {
				t.Fatalf("at byte %d: got %v", i, err)
			}
		}
	}
}

func TestANewerFormatIsRefusedAndNeverDiscarded(t *testing.T) {
	record := must(headFormat.Encode(&Head{Number: 1}))
	record[9]++
	_, err := Open(t.Context(), Config{
		Storage:   holding(t, chain.Name(1), resealed(record)),
		Operators: []Operator{{Name: "op", Parallelism: 1, Source: true}},
		Start:     Start{Empty: true, DiscardDamaged: true},
	})
	if !errors.Is(err, ref.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}

	message := must(Trigger{ID: 1}.MarshalBinary())
	message[9]++
	if err := new(Trigger).UnmarshalBinary(resealed(message)); !errors.Is(err, ref.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}
}

func TestDecodingReplacesAReusedMessage(t *testing.T) {
	command := Command{Completed: new(ref.CheckpointID(1))}
	halt := must(Command{Halt: &Halt{Cause: CauseOf(fmt.Errorf("why: %w", ErrFenced))}}.MarshalBinary())
	if err := command.UnmarshalBinary(halt); err != nil || command.Completed != nil || !errors.Is(command.Halt.Cause.Err(), ErrFenced) {
		t.Fatalf("got %+v, %v", command, err)
	}
}

// FuzzRecords gives each decoder input with a right checksum, and uses whatever is accepted.
func FuzzRecords(f *testing.F) {
	manifest := sampleManifest()
	state := manifest.Operators[0].Tasks[0]
	f.Add(must(headFormat.Encode(&Head{Number: 1, Checkpoints: []*Manifest{manifest}, Origins: []Origin{{SavepointID: "S"}}})))
	f.Add(must(savepointFormat.Encode(manifest)))
	f.Add(must(listsFormat.Encode(&state.Unkeyed.Lists)))
	f.Add(must(Assignment{Task: ref.TaskID{Operator: "op"}, Parallelism: 2, KeyGroups: 8, State: state}.MarshalBinary()))
	f.Add(must(Report{Kind: Acknowledge, State: &state}.MarshalBinary()))
	f.Add(must(Command{Trigger: &Trigger{ID: 1, Savepoint: &SavepointTarget{ID: "S"}}}.MarshalBinary()))
	f.Add(must(Trigger{ID: 1}.MarshalBinary()))
	f.Fuzz(func(t *testing.T, record []byte) {
		record = resealed(record)
		var manifests []*Manifest
		if head, err := decodeHead(1, record); err == nil {
			manifests = head.Checkpoints
		}
		if manifest, err := ReadSavepoint(t.Context(), holding(t, SavepointManifest, record)); err == nil {
			manifests = append(manifests, manifest)
		}
		for _, manifest := range manifests {
			for _, operator := range manifest.Operators {
				parallelism := min(3, manifest.KeyGroups)
				plan, _ := manifest.Plan(t.Context(), storage.NewMemory(), operator.Name, parallelism)
				for i, task := range plan {
					if err := task.validate(statebackend.GroupsOf(i, manifest.KeyGroups, parallelism)); err != nil {
						t.Fatalf("a sound manifest gave an unsound plan: %v", err)
					}
				}
			}
		}
		var assignment Assignment
		if assignment.UnmarshalBinary(record) == nil && assignment.Validate() == nil && assignment.Groups().Len() == 0 {
			t.Fatal("a sound assignment has no key groups")
		}
		var report Report
		if report.UnmarshalBinary(record) == nil {
			_ = report.validate(ref.Range{End: 4})
		}
		_ = new(Command).UnmarshalBinary(record)
		_ = new(Trigger).UnmarshalBinary(record)
		_ = listsFormat.Decode(record, new([]ref.List))
	})
}
