package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
)

// checkpointFacts describes a checkpoint or a savepoint.
type checkpointFacts struct {
	ID ref.CheckpointID `json:"id"`
	// Kind is "checkpoint", "native savepoint" or "canonical savepoint".
	Kind      string      `json:"kind"`
	Time      time.Time   `json:"time"`
	Lineage   ref.Lineage `json:"lineage"`
	KeyGroups int         `json:"key_groups"`
	storedFacts
	Operators []operatorFacts `json:"operators"`
}

// storedFacts counts objects, each once.
type storedFacts struct {
	Bytes     int64 `json:"bytes"`
	BaseBytes int64 `json:"base_bytes"`
	// BaseAge is that of the oldest base at the time of the cut. It is nil if there is no base.
	BaseAge     *float64 `json:"base_age_seconds"`
	LogSegments int      `json:"log_segments"`
	LogBytes    int64    `json:"log_bytes"`
}

// operatorFacts describes one operator.
type operatorFacts struct {
	Name        string `json:"name"`
	Parallelism int    `json:"parallelism"`
	storedFacts
	Tasks  []taskFacts  `json:"tasks"`
	States []stateFacts `json:"states"`
	// GroupBytes has the size of the live entries in each key group. It is nil until they are counted.
	GroupBytes []int64 `json:"key_group_bytes,omitempty"`
}

// taskFacts describes one task.
type taskFacts struct {
	storedFacts
	Watermark *int64 `json:"watermark"`
	Finished  bool   `json:"finished"`
}

// stateFacts describes one state.
type stateFacts struct {
	Name           string       `json:"name"`
	Kind           catalog.Kind `json:"kind"`
	KeyCodec       string       `json:"key_codec,omitempty"`
	NamespaceCodec string       `json:"namespace_codec,omitempty"`
	MapKeyCodec    string       `json:"map_key_codec,omitempty"`
	ValueCodecs    []string     `json:"value_codecs,omitempty"`
	TTLMillis      int64        `json:"ttl_millis,omitempty"`
	TTLEventTime   bool         `json:"ttl_event_time,omitempty"`
	// StateSize is nil until the entries are counted.
	*StateSize
}

// StateSize counts live entries, and the bytes of their keys and values before any compression.
type StateSize struct {
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
}

// describeCheckpoint returns all that the manifest alone says.
func describeCheckpoint(manifest *manifests.Manifest) (*checkpointFacts, error) {
	c := &checkpointFacts{
		ID: manifest.ID, Kind: "checkpoint", Time: manifest.Time.UTC(), Lineage: manifest.Lineage,
		KeyGroups: manifest.KeyGroups, Operators: []operatorFacts{},
	}
	var all []manifests.TaskState
	for _, stored := range manifest.Operators {
		states, err := catalog.Decode(stored.Catalog)
		if err != nil {
			return nil, fmt.Errorf("operator %q: %w", stored.Name, err)
		}
		o := operatorFacts{Name: stored.Name, Parallelism: len(stored.Tasks), storedFacts: measure(manifest.Time, stored.Tasks...), States: []stateFacts{}}
		for _, task := range stored.Tasks {
			o.Tasks = append(o.Tasks, taskFacts{storedFacts: measure(manifest.Time, task), Watermark: task.Unkeyed.Watermark, Finished: task.Finished})
		}
		for _, s := range states {
			o.States = append(o.States, stateFacts{
				Name: s.Name, Kind: s.Kind, KeyCodec: s.Key, NamespaceCodec: s.Namespace, MapKeyCodec: s.MapKey, ValueCodecs: s.Values,
				TTLMillis: s.TTL.Millis, TTLEventTime: s.TTL.Clock == layout.EventTime,
			})
		}
		c.Operators, all = append(c.Operators, o), append(all, stored.Tasks...)
	}
	if c.storedFacts = measure(manifest.Time, all...); manifest.SavepointID != "" {
		if c.Kind = "native savepoint"; c.BaseAge == nil {
			c.Kind = "canonical savepoint"
		}
	}
	return c, nil
}

func measure(cut time.Time, tasks ...manifests.TaskState) (s storedFacts) {
	seen := map[string]bool{}
	// add reports whether the object is new.
	add := func(object ref.Object) bool {
		if seen[object.Name] {
			return false
		}
		seen[object.Name], s.Bytes = true, s.Bytes+object.Size
		return true
	}
	for _, task := range tasks {
		if task.Spilled != nil {
			add(*task.Spilled)
		}
		for _, part := range task.Parts {
			for _, segment := range part.Log {
				if add(segment.Object) {
					s.LogSegments, s.LogBytes = s.LogSegments+1, s.LogBytes+segment.Object.Size
				}
			}
			if part.Base == nil {
				continue
			}
			if age := max(0, cut.Sub(part.Base.Time).Seconds()); s.BaseAge == nil || age > *s.BaseAge {
				s.BaseAge = &age
			}
			for _, file := range part.Base.Files {
				if add(file.Object) {
					s.BaseBytes += file.Object.Size
				}
			}
		}
	}
	return s
}

// Count adds the sizes of states and key groups, from a copy of the same checkpoint.
// It tells progress the size of each entry.
func (c *checkpointFacts) Count(ctx context.Context, loaded *workcopy.Copy, progress func(bytes int64)) error {
	for i := range c.Operators {
		o := &c.Operators[i]
		sizes := map[string]*StateSize{}
		for j := range o.States {
			o.States[j].StateSize = &StateSize{}
			sizes[o.States[j].Name] = o.States[j].StateSize
		}
		err := loaded.Operator(o.Name).Scan(ctx, func(entry *workcopy.Entry) error {
			progress(int64(entry.Size))
			size := sizes[entry.State.Name]
			size.Entries, size.Bytes = size.Entries+1, size.Bytes+int64(entry.Size)
			if _, keyed := entry.State.Kind.Shape(); keyed {
				if o.GroupBytes == nil {
					o.GroupBytes = make([]int64, c.KeyGroups)
				}
				o.GroupBytes[entry.Group] += int64(entry.Size)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
