package flink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

var (
	intHeader = keyedHeader(false, intSnap, keyedState("s", "VALUE", voidSnap, intSnap))
	intGroup  = group(run(0, keyOne, i32(2)))
	intHandle = keyedHandle(5, intHeader, intGroup)
)

// read opens and dumps a savepoint.
func read(ctx context.Context, store storage.Storage, options Options) error {
	s, err := Open(ctx, store, options)
	if err != nil {
		return err
	}
	return s.Dump(ctx, io.Discard, nil)
}

func TestMetadataVersionsAndFinishedParts(t *testing.T) {
	for version := int64(3); version <= 7; version++ {
		running := operator("a", 128, counted(i32(-4), keyedSubtask(2, intHandle), i32(-1)))
		finished := operator("b", 128, i32(-1))
		uids := []string{"a", "b"}
		if version >= 5 {
			running, finished, uids = cat(named("a"), running), cat(named("b"), finished), nil
		}
		s := metadata(version, finished, running).open(t, uids...)
		a, b := s.Operators[0], s.Operators[1]
		if s.CheckpointID != 42 || s.MasterStates != 1 || a.UID != "a" || a.Finished || b.UID != "b" || !b.Finished ||
			!slices.Equal(a.FinishedSubtasks, []int{0, 3}) || len(a.States) != 1 {
			t.Errorf("version %d: %+v, %+v, %+v", version, s, a, b)
		}
	}
}

func TestNamingOperators(t *testing.T) {
	f := fixtureFiles("v1.20-rocksdb-p1-files")
	longKeys, windows := IDOf("long-keys").String(), IDOf("window-list").String()
	s := f.open(t, "source", "source", strings.ToUpper(longKeys), windows+"=windows", "sauce", "")
	var uids []string
	for _, o := range s.Operators {
		if o.UID != "" {
			uids = append(uids, o.UID)
		}
	}
	wantLines(t, uids, longKeys, "source", "windows")
	wantLines(t, s.UnmatchedUIDs, "sauce", "")
	if got := len(s.Unnamed()); got != 4 {
		t.Errorf("%d operators with state are unnamed, want 4", got)
	}
	if _, err := Open(t.Context(), f.store(t), Options{UIDs: []string{"source", windows + "=source"}}); err == nil {
		t.Error("two operators took one name")
	}
}

func TestStatesAreDescribedBeforeAnyEntry(t *testing.T) {
	pojo := pojoOf("my.P", table(row("a", nullable(0, longSnap)), row("b", listOf(kryoSnap))), table(), table())
	first := keyedHeader(false, stringSnap,
		keyedState("map", "MAP", globalSnap, mapOf(tupleOf(intSnap, stringSnap), withTTL(pojo))),
		keyedState("changed", "VALUE", voidSnap, intSnap))
	second := keyedHeader(false, stringSnap,
		keyedState("changed", "VALUE", voidSnap, customSnap), timerState("_timer_state/event_x", stringSnap, voidSnap))
	var got []string
	for _, s := range job(keyedSubtask(1, keyedHandle(40, second, nil)), keyedSubtask(0, keyedHandle(0, first, nil))).open(t).Operators[0].States {
		got = append(got, fmt.Sprintln(s.Name, s.Kind, s.TTL, s.Key, s.Namespace, s.MapKey, s.Value, s.Opaque, s.Mixed))
	}
	wantLines(t, got,
		"_timer_state/event_x event_timer false string void none long none false\n",
		"changed value false string void none int custom(my.Snapshot) true\n",
		"map map true string global_window tuple{int, string} my.P{a long?, b list<kryo(my.Thing)>} kryo(my.Thing) false\n")
}

func TestRawStateIsReported(t *testing.T) {
	rawKeyed := cat(u8(12), i32(0), counted(i64(0)), inline(u8(1, 2, 3)), utf("id"))
	o := job(cat(i32(0), i32(0), operatorHandle(u8(1, 2), "raw"), intHandle, rawKeyed, i32(0), i32(0))).open(t).Operators[0]
	if o.RawKeyedBytes != 3 || o.RawOperatorBytes != 2 || len(o.States) != 1 {
		t.Errorf("%+v", o)
	}
}

func TestRefusals(t *testing.T) {
	async := cat(utf("s"), i32(4), counted(), counted(role("VALUE", intSnap)))
	for name, c := range map[string]struct {
		files files
		is    error
		says  string
	}{
		"native RocksDB": {fixtureFiles("v2.2-native-rocksdb"), ErrNotCanonical, "flink savepoint --type canonical"},
		"native heap":    {job(keyedSubtask(0, cat(u8(12), intHandle[1:], utf("id")))), ErrNotCanonical, "native"},
		"changelog":      {job(keyedSubtask(0, u8(8))), ErrNotCanonical, "native"},
		"merged files":   {job(operatorSubtask(cat(i32(1), u8(17)))), ErrNotCanonical, "merged"},
		"unaligned":      {job(cat(i32(0), i32(0), i32(0), u8(0, 0), i32(0), i32(1))), ErrNotCanonical, "unaligned"},
		"version 2":      {metadata(2), ErrNotCanonical, "version 2"},
		"version 8":      {metadata(8), ref.ErrNewerFormat, "version 8"},
		"no metadata":    {files{"savepoint-1/_metadata": nil}, storage.ErrNotFound, "directory that holds"},
		"asynchronous":   {keyedJob(keyedHeader(false, intSnap, async)), errors.ErrUnsupported, `state "s"`},
	} {
		if err := read(t.Context(), c.files.store(t), Options{}); !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFileNamesStayInsideTheSavepoint(t *testing.T) {
	data := cat(intHeader, intGroup)
	size := i64(int64(len(data)))
	for says, streams := range map[string][][]byte{
		"": {cat(u8(6), utf("data"), size), cat(u8(2), size, utf("s3a://bucket/savepoint-1/data"))},
		"outside": {cat(u8(6), utf("../data"), size), cat(u8(6), utf("/data"), size), cat(u8(6), utf("a/../data"), size),
			cat(u8(2), size, utf("file:/elsewhere/other")), cat(u8(2), size, utf("file:/data/.."))},
		"does not exist":    {cat(u8(6), utf("absent"), size), cat(u8(6), utf(`..\data`), size)},
		"the metadata says": {cat(u8(6), utf("data"), i64(1<<40))},
	} {
		for _, stream := range streams {
			f := job(keyedSubtask(0, cat(u8(7), i32(5), counted(i64(int64(len(intHeader)))), stream)))
			f["data"] = data
			if says == "" {
				wantLines(t, brief(t, f), "s {int:1} {int:2}")
			} else if _, err := Open(t.Context(), f.store(t), Options{}); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%q: %v", stream, err)
			}
		}
	}
}

func TestInlineStreamsBeyondTheBudgetAreReadAgain(t *testing.T) {
	id := IDOf("z")
	large := cat(id[:], i32(1), i32(1), inline(make([]byte, maxInline+1)), counted())
	f := metadata(4, large, operator("op", 128, counted(keyedSubtask(0, intHandle))))
	var out strings.Builder
	if err := f.open(t).Dump(t.Context(), &out, nil); err != nil || !strings.Contains(out.String(), `"value":{"int":2}`) {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestUnreadableOperatorLeavesTheOthers(t *testing.T) {
	cut := keyedHeader(false, intSnap, keyedState("odd", "VALUE", voidSnap, customSnap))
	s := metadata(6,
		cat(named("a"), operator("a", 128, counted(keyedSubtask(0, keyedHandle(5, cut[:len(cut)-1], nil))))),
		cat(named("b"), operator("b", 128, counted(keyedSubtask(0, intHandle))))).open(t)
	var out strings.Builder
	err := s.Dump(t.Context(), &out, nil)
	if err == nil || !strings.Contains(err.Error(), `state "odd" has the unknown serializer snapshot "my.Snapshot"`) ||
		!strings.HasPrefix(out.String(), `{"uid":"b"`) {
		t.Errorf("%v: %s", err, &out)
	}
}

// flaky breaks one Read, counted from 1, after half of its bytes.
type flaky struct {
	storage.Storage
	countdown chan int
}

var errFlaky = errors.New("connection lost")

func (f flaky) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	left := <-f.countdown - 1
	f.countdown <- left
	body, err := f.Storage.Read(ctx, name, offset, length)
	if left != 0 || err != nil {
		return body, err
	}
	defer body.Close()
	half := strings.NewReader(string(must(io.ReadAll(body))[:length/2]))
	return io.NopCloser(io.MultiReader(half, iotest.ErrReader(errFlaky))), nil
}

func TestFaultsOfTheStoreAreNotDamage(t *testing.T) {
	store := flaky{fixtureFiles("v1.20-hashmap-p3-snappy-mixed").store(t), make(chan int, 1)}
	for call := 2; ; call++ { // The first call only asks whether the metadata exists.
		store.countdown <- call
		err := read(t.Context(), store, Options{})
		if <-store.countdown > 0 {
			if err != nil || call < 20 {
				t.Errorf("after %d calls: %v", call, err)
			}
			break
		}
		if !errors.Is(err, errFlaky) || isDamage(err) {
			t.Errorf("call %d: %v", call, err)
		}
	}

	s := fixtureFiles("v2.2-kryo").open(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Dump(ctx, io.Discard, nil); !errors.Is(err, context.Canceled) || isDamage(err) {
		t.Errorf("after cancellation: %v", err)
	}
	closed, w := io.Pipe()
	closed.Close()
	if err := s.Dump(t.Context(), w, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("with closed output: %v", err)
	}
}
