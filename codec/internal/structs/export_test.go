package structs_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/codec/internal/structs"
	"github.com/cairn-state/cairn/internal/testkit/anytype"
	"github.com/cairn-state/cairn/internal/tool/builtin"
)

// checkExport shows data, passes it through a tool that sorts members and rounds numbers, and reads it back.
func checkExport(t *rapid.T, c *builtin.Codec, data []byte) (shown bool) {
	text, shown := c.AppendJSON(nil, data)
	if !shown {
		return false
	}
	var parsed any
	if err := json.Unmarshal(text, &parsed); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	passed, _ := json.MarshalIndent(parsed, "", " ")
	again, err := c.Parse(nil, passed)
	if !c.Survives(text, data) {
		again, err = c.ParseEdited(nil, passed, data)
	}
	if err != nil || !bytes.Equal(again, data) {
		t.Fatalf("%q is shown as %s, and read back as %q, %v", data, text, again, err)
	}
	return true
}

func TestAnyKeyOrValueCanBeExportedAndImported(t *testing.T) {
	tried, shown := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		of := anytype.Struct(t, 4)
		plan, _ := structs.PlanOf(of)
		traits, noJSON := gotype.StudyJSON(of)
		for range 10 {
			value := anytype.Value(t, of).Addr()
			for _, role := range []builtin.Role{builtin.Value, builtin.CanonicalKey} {
				data, _ := plan.Append(nil, value.UnsafePointer(), role != builtin.Value)
				if tried++; checkExport(t, builtin.Lookup("struct", plan.Shape().String(), role), data) {
					shown++
				}
			}
			if data, err := json.Marshal(value.Interface()); err == nil && noJSON == nil {
				checkExport(t, builtin.Lookup("json", traits.Shape.String(), builtin.Value), data)
				checkExport(t, builtin.Lookup("json", "", builtin.VerbatimKey), data)
			}
		}
	})
	if shown < tried*9/10 {
		t.Errorf("only %d of %d have a form in JSON", shown, tried)
	}
}
