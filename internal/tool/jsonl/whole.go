package jsonl

import (
	"fmt"
	"strings"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
)

// checkWhole refuses an export that has lost a line which the state needs, as by a careless filter.
func (im *importer) checkWhole() error {
	switch header, end := im.header, im.end; {
	case header == nil && end != nil:
		return fmt.Errorf("the export has lost its first line, of type %q, which has the number of key groups and of the checkpoint", headerType)
	case header != nil && end == nil:
		return fmt.Errorf(`line %d: the export is cut short: it lacks its last line, of type %q`, im.lines, endType)
	case header != nil && end.KeyGroups != 0 && end.KeyGroups != header.KeyGroups:
		return fmt.Errorf(`the first line's "key_groups" is no longer %d, so watermarks would go to other keys; to change it, give --key-groups`, end.KeyGroups)
	}
	for _, o := range im.copy.Operators() {
		for _, state := range o.States() {
			if strings.HasPrefix(state.Name, "cairn.sink/") && (im.header == nil || im.header.ID == 0 || im.header.Lineage == "") {
				return fmt.Errorf(`state %q is a sink's, which would repeat or drop output without the "checkpoint" and "lineage" of the export's first line, of type %q`,
					state.Name, headerType)
			}
		}
	}
	for _, check := range im.counts {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func checkTaskLines(o *workcopy.Operator, exported int) error {
	lines := 0
	for _, task := range o.Tasks {
		lines += len(task.Cohorts)
	}
	if lines < exported {
		return fmt.Errorf(`operator %q has %d of its %d lines of type %q, and would lose their watermarks; if that is meant, remove "task_lines" from its line`,
			o.Name(), lines, exported, taskType)
	}
	return nil
}

func checkEntries(o *workcopy.Operator, state *catalog.State, exported int) error {
	if entries := o.Elements(state.Name); entries != exported {
		return fmt.Errorf("state %q has %d entries, but was exported with %d; it is Cairn's own record of input or output, so keep all of its lines",
			state.Name, entries, exported)
	}
	return nil
}
