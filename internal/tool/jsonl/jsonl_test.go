package jsonl

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T { return specimen.Must(value, err) }

func export(t *testing.T, store storage.Storage) string {
	loaded, _, err := workcopy.Load(t.Context(), store, workcopy.Selection{}, workcopy.Scratch{WorkDir: t.TempDir()})
	var out strings.Builder
	specimen.Do(err, Export(t.Context(), &out, loaded, nil), loaded.Close())
	return out.String()
}

// importFrom also checks that no local file is left.
func importFrom(t *testing.T, input io.Reader, keyGroups int) (storage.Storage, error) {
	dir, savepoint := t.TempDir(), storage.NewMemory()
	imported, err := Import(t.Context(), input, Options{KeyGroups: keyGroups, Scratch: workcopy.Scratch{WorkDir: dir}})
	if err == nil {
		_, err = imported.Save(t.Context(), savepoint)
		specimen.Do(imported.Close())
	}
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("the working directory still holds %v", left)
	}
	return savepoint, err
}

// normalized imports and exports text, and drops the first line, which has the time of the import.
func normalized(t *testing.T, text string) string {
	_, rest, _ := strings.Cut(export(t, must(importFrom(t, strings.NewReader(text), 0))), "\n")
	return rest
}

func TestExportAndImportLoseNothing(t *testing.T) {
	location := storage.NewMemory()
	specimen.Write(t, location, lsm.New())
	exported := export(t, location)

	same := must(importFrom(t, strings.NewReader(exported), 0))
	if again := export(t, same); again != exported {
		t.Errorf("the export was\n%s\nand is now\n%s", exported, again)
	}
	specimen.CheckSavepoint(t, same, memory.New(), 2)
	specimen.CheckSavepoint(t, must(importFrom(t, strings.NewReader(exported), 1000)), lsm.New(), 5)
}

const header = `{"type":"cairn-export","version":2,"key_groups":128}` + "\n"

const counts = `{"type":"state","state":"counts","kind":"value","key_codec":"string","value_codec":"int64"}` + "\n"

const legs = `{"type":"state","state":"legs","kind":"value","key_codec":"json","value_codec":"struct",` +
	`"key_shape":"object{From string; Day time}","value_shape":"struct{Miles int8}"}` + "\n"

// unusual has what the specimen lacks, as an export writes it.
const unusual = `{"type":"operator","operator":{"base64":"/w=="},"parallelism":3,"task_lines":2}
{"type":"task","operator":{"base64":"/w=="},"task":0,"parallelism":3,"watermark":0}
{"type":"task","operator":{"base64":"/w=="},"task":2,"parallelism":3,"watermark":"9223372036854775807","finished":true}
{"type":"state","operator":{"base64":"/w=="},"state":"rules","kind":"broadcast-map","map_key_codec":"int8","value_codec":"json"}
{"type":"state","operator":{"base64":"/w=="},"state":"seen","kind":"list","key_codec":"mine","value_codec":"bool","ttl_millis":5,"ttl_clock":"event","ttl_since":0,"ttl_revision":2}
{"operator":{"base64":"/w=="},"state":"rules","task":1,"map_key":1,"value":null}
{"operator":{"base64":"/w=="},"state":"seen","key_base64":"","value":true,"stamp":0}
{"operator":{"base64":"/w=="},"state":"seen","key_base64":"","value_base64":"Bw=="}
{"type":"end","key_groups":128}
`

func TestRareSettingsSurvive(t *testing.T) {
	if got := normalized(t, header+unusual); got != unusual {
		t.Errorf("got\n%s", got)
	}
}

func TestHandWrittenLinesHaveDefaults(t *testing.T) {
	got := normalized(t, `{"type":"operator","parallelism":2}
{"type":"state","state":"rules","kind":"broadcast-map","map_key_codec":"string","value_codec":"json"}
{"type":"state","state":"seen","kind":"value","key_codec":"int64","value_codec":"float64","ttl_millis":1000}
{"state":"rules","map_key":"b","value":{ "over": "<" }}
{"state":"rules","map_key":"a","value":1,"task":1}
{"state":"seen","key":9223372036854775807,"value":7}`)
	const want = `{"type":"operator","operator":"main","parallelism":2}
{"type":"state","operator":"main","state":"rules","kind":"broadcast-map","map_key_codec":"string","value_codec":"json"}
{"type":"state","operator":"main","state":"seen","kind":"value","key_codec":"int64","value_codec":"float64","ttl_millis":1000,"ttl_clock":"processing"}
{"operator":"main","state":"rules","task":0,"map_key":"b","value":{"over":"\u003c"}}
{"operator":"main","state":"rules","task":1,"map_key":"a","value":1}
{"operator":"main","state":"rules","task":1,"map_key":"b","value":{"over":"\u003c"}}
{"operator":"main","state":"seen","key":"9223372036854775807","value":7}
{"type":"end","key_groups":128}
`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestFilesAsUsersSaveThemGiveTheSameState(t *testing.T) {
	clean := counts + `{"state":"counts","key":"größe","value":7}` + "\n"
	want := normalized(t, clean)
	for name, text := range map[string]string{
		"CRLF":           strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":            "\ufeff" + clean,
		"UTF-16":         must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"blank lines":    "\n \t\n" + strings.ReplaceAll(clean, "\n", " \n\n  "),
		"no last LF":     strings.TrimSpace(clean),
		"letter case":    strings.NewReplacer(`"type":"state"`, `"Type":"State"`, `"kind":"value"`, `"KIND":"VALUE"`, `"key"`, `"Key"`).Replace(clean),
		"escapes":        strings.ReplaceAll(clean, "ö", `\u00F6`),
		"float for int":  strings.ReplaceAll(clean, "7", "7.0"),
		"exponent":       strings.ReplaceAll(clean, "7", "0.7E+1"),
		"quoted integer": strings.ReplaceAll(clean, "7", `"7"`),
	} {
		if got := normalized(t, text); got != want {
			t.Errorf("%s gives\n%s", name, got)
		}
	}
}

func TestUTCIsUTCHoweverItIsWritten(t *testing.T) {
	const times = `{"type":"state","state":"s","kind":"split-list","value_codec":"struct","value_shape":"[]time"}` + "\n" + `{"state":"s","value":`
	got := normalized(t, times+`["2024-05-01T12:00:00+0000","2024-05-01 12:00:00+00:00","2024-05-01T12:00:00-00:00"]}`)
	if !strings.Contains(got, `["2024-05-01T12:00:00Z","2024-05-01T12:00:00Z","2024-05-01T12:00:00-00:00"]`) {
		t.Errorf("got\n%s", got)
	}
}

var mistakes = []struct{ text, says string }{
	{"", "no lines"},
	{"[" + counts, "line 1: expected a JSON object"},
	{"\n\n{\n", "line 3: the object does not end"},
	{strings.ReplaceAll(counts+counts, "\n", "\r"), "line 1: " + `"\r{`},
	{counts + `{"state":"counts","key":"a" "value":1}`, "line 2: not valid JSON at byte 29"},
	{counts + "{\"state\":\"counts\",\"key\":\"gr\xf6\",\"value\":1}", "line 2: it is not UTF-8"},
	{counts + `{"state":"cuonts","key":"a","value":1}`, `line 2: operator "main" has no state "cuonts"`},
	{counts + `{"state":"counts","key":"a","vaule":1}`, `line 2: unknown field "vaule"`},
	{counts + `{"state":"counts","key":"a"}`, `line 2: state "counts": the entry lacks its "value"`},
	{counts + `{"state":"counts","key":"a","value":1.5}`, `line 2: state "counts": value: expected an int64`},
	{counts + `{"state":"counts","key":"a","value":1,"value_base64":""}`, "line 2: state \"counts\": give only one"},
	{counts + `{"state":"counts","key":"a","value":1,"namespace":1}`, "without a namespace_codec"},
	{counts + `{"state":"counts","key":"a","value":1,"task":0}`, "its key decides"},
	{counts + `{"state":"counts","key":"a","value":1,"version":1}`, "no version 1"},
	{counts + `{"state":"counts","key":"a","value":1,"at":1}`, "only a timer"},
	{counts + `{"state":"counts","key":"a","value":1,"task":"x"}`, `line 2: expected an int64, not "x"`},
	{counts + `{"state":"counts","key":"` + strings.Repeat("k", 70_000) + `","value":1}`, "line 2: state \"counts\": the key is too large"},
	{counts + strings.Repeat(`{"state":"counts","key":"a","value":1}`+"\n", 2), "line 3: state \"counts\": an earlier entry has the same key"},
	{counts + `{"state":"counts","key":"a","value":9.007199254740993e15}`, "may have lost digits"},
	{unusual, "has lost its first line"},
	{strings.Replace(header, "128", "64", 1) + unusual, "give --key-groups"},
	{header + strings.Replace(unusual, `"parallelism":3`, `"parallelism":4`, 1), "is lost or edited"},
	{header + regexp.MustCompile(`.*"watermark":0.*`).ReplaceAllString(unusual, ""), "would lose their watermarks"},
	{`{"type":"state","state":"cairn.sink/out","kind":"split-list","value_codec":"cairn.sink"}`, "would repeat or drop output"},
	{`{"type":"state","state":"cairn.kafka","kind":"split-list","value_codec":"bytes","entries":1}`, "keep all of its lines"},
	{legs + `{"state":"legs","key":{"From":"a"},"value":{}}`, `key: field "Day": it is missing`},
	{legs + `{"state":"legs","key":{"From":"a","Day":"2024-05-01T00:00:00Z"},"value":{"Mils":1}}`, `no field "Mils"`},
	{legs + `{"state":"legs","key":{"From":"a","Day":"2024-05-01T00:00:00Z"},"value":{"Miles":300}}`, `value: field "Miles": expected an int8`},
	{strings.Replace(legs, "int8", "int9", 1), "is malformed"},
	{`{"type":"state","state":"s","kind":"split-list","value_codec":"struct"}` + "\n" + `{"state":"s","value":{}}`, "needs the shape"},
	{counts + counts, `line 2: state "counts" is listed twice`},
	{counts + `{"type":"operator","parallelism":2}`, "line 2: operator \"main\" may have one such line"},
	{counts + `{"type":"cairn-export","version":1}`, "line 2: a line of type \"cairn-export\" must be the first"},
	{`{"type":"cairn-export","version":1}` + "\n" + counts, "line 2: the export is cut short"},
	{`{"type":"cairn-export","version":1,"key_groups":99999}`, "line 1: the number of key groups"},
	{`{"type":"operator","parallelism":4000000000}`, "line 1: operator \"main\" has parallelism"},
	{`{"type":"task","task":1}`, "line 1: there is no task 1"},
	{`{"type":"stat"}`, "line 1: unknown type"},
	{`{"state":"s","kind":"value"}`, `needs "type":"state"`},
	{`{"type":"state","state":"s","kind":"cell"}`, "split-list (also for a cell)"},
	{`{"type":"state","state":"s","kind":"map","key_codec":"int8","value_codec":"int8"}`, `needs a "map_key_codec"`},
	{`{"type":"state","state":"s","kind":"split-list","value_codec":"int8","ttl_millis":1}`, `has no "ttl_millis"`},
	{`{"type":"state","state":"s","kind":"split-list","value_codec":"Int8"}` + "\n" + `{"state":"s","value":1}`, "line 2: state \"s\": the codec \"Int8\" is not built in"},
	{`{"type":"state","state":"s","kind":"split-list","value_codec":"int8"}` + "\n" + `{"state":"s","value":1,"task":-1}`, "line 2: state \"s\": there is no task -1"},
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for _, mistake := range mistakes {
		if _, err := importFrom(t, strings.NewReader(mistake.text), 0); err == nil || !strings.Contains(err.Error(), mistake.says) {
			t.Errorf("%.200q gives %v, which should say %s", mistake.text, err, mistake.says)
		}
	}
}

func TestAFailedReadIsNotTheEndOfTheInput(t *testing.T) {
	for _, before := range []string{counts, counts + `{"state":`} {
		if _, err := importFrom(t, io.MultiReader(strings.NewReader(before), iotest.ErrReader(io.ErrNoProgress)), 0); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("got %v", err)
		}
	}
}

func TestANewerExportIsRefused(t *testing.T) {
	if _, err := importFrom(t, strings.NewReader(`{"type":"cairn-export","version":3,"novelty":1}`), 0); !errors.Is(err, ref.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func FuzzImport(f *testing.F) {
	f.Add([]byte(header + unusual))
	for _, mistake := range mistakes {
		f.Add([]byte(mistake.text[:min(len(mistake.text), 300)]))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		savepoint, err := importFrom(t, bytes.NewReader(input), 0)
		if err != nil {
			return
		}
		first := export(t, savepoint)
		second := export(t, must(importFrom(t, strings.NewReader(first), 0)))
		if first != second {
			t.Errorf("the export was\n%s\nand is now\n%s", first, second)
		}
	})
}
