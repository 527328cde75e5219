package flink

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// Dump writes every entry as a line of JSON, in the form of [Entry.AppendJSON].
// progress may be nil; see [Scan.Progress]. An operator that cannot be read does
// not stop the others: the result joins all their errors.
func (s *Savepoint) Dump(ctx context.Context, w io.Writer, progress func(bytes int64)) error {
	out := bufio.NewWriterSize(w, readAhead)
	var problems []error
	var line []byte
	for _, o := range s.Operators {
		label := o.Label()
		for entry, err := range o.Entries(ctx, Scan{DiscardOpaque: true, Progress: progress}) {
			if err != nil {
				problems = append(problems, err)
				break
			}
			line = append(entry.AppendJSON(line[:0], label), '\n')
			if _, err := out.Write(line); err != nil {
				return err
			}
		}
		if len(problems) > 0 && ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(problems, out.Flush())...)
}

// AppendJSON appends the entry as an object with the members uid, state, kind,
// subtask, key_group, key, namespace, map_key, index, value and ttl_timestamp.
// Those that do not apply are null.
func (e *Entry) AppendJSON(out []byte, uid string) []byte {
	out = AppendJSONString(append(out, `{"uid":`...), uid)
	out = AppendJSONString(append(out, `,"state":`...), e.State.Name)
	out = AppendJSONString(append(out, `,"kind":`...), string(e.State.Kind))
	out = appendOptional(append(out, `,"subtask":`...), e.Subtask, true)
	out = appendOptional(append(out, `,"key_group":`...), e.KeyGroup, e.State.Kind.IsKeyed())
	out = e.Key.AppendJSON(append(out, `,"key":`...))
	out = e.Namespace.AppendJSON(append(out, `,"namespace":`...))
	out = e.MapKey.AppendJSON(append(out, `,"map_key":`...))
	out = appendOptional(append(out, `,"index":`...), e.Index, e.State.Kind.IsList())
	out = e.Value.AppendJSON(append(out, `,"value":`...))
	out = append(out, `,"ttl_timestamp":`...)
	if !e.HasTTL {
		return append(out, "null}"...)
	}
	return append(appendLong(out, e.TTLTimestamp), '}')
}

func appendOptional(out []byte, n int, present bool) []byte {
	if !present {
		return append(out, "null"...)
	}
	return strconv.AppendInt(out, int64(n), 10)
}

// appendLong quotes the number, since many JSON readers would round it.
func appendLong(out []byte, n int64) []byte {
	return append(strconv.AppendInt(append(out, '"'), n, 10), '"')
}

// AppendJSON appends null, or an object whose one member is named for the kind,
// as in {"long":"1"}. Floating-point numbers are their bits in hex.
func (v Value) AppendJSON(out []byte) []byte {
	if v.IsNull() {
		return append(out, "null"...)
	}
	out = append(append(append(out, `{"`...), v.Type.Kind...), `":`...)
	switch v.Type.Kind {
	case Bool:
		out = strconv.AppendBool(out, v.Int != 0)
	case Long:
		out = appendLong(out, v.Int)
	case Float:
		out = fmt.Appendf(out, `"%08x"`, uint32(v.Int))
	case Double:
		out = fmt.Appendf(out, `"%016x"`, uint64(v.Int))
	case String:
		out = AppendJSONString(out, v.Bytes)
	case Enum:
		out = AppendJSONString(out, v.Text())
	case Bytes:
		out = append(base64.StdEncoding.AppendEncode(append(out, '"'), v.Bytes), '"')
	case Opaque:
		out = AppendJSONString(out, string(v.Type.Reason))
	case Window:
		out = appendLong(append(out, `{"start":`...), v.Items[0].Int)
		out = append(appendLong(append(out, `,"end":`...), v.Items[1].Int), '}')
	case Tuple, List:
		out = appendArray(out, v.Items)
	case Map:
		out = append(out, '[')
		for i := 0; i < len(v.Items); i += 2 {
			out = appendArray(appendComma(out, i), v.Items[i:i+2])
		}
		out = append(out, ']')
	case POJO:
		out = AppendJSONString(append(out, `{"class":`...), v.Type.Class)
		out = append(out, `,"fields":{`...)
		for i, field := range v.Type.Fields {
			out = v.Items[i].AppendJSON(append(AppendJSONString(appendComma(out, i), field.Name), ':'))
		}
		out = append(out, "}}"...)
	default:
		out = strconv.AppendInt(out, v.Int, 10)
	}
	return append(out, '}')
}

func appendArray(out []byte, items []Value) []byte {
	out = append(out, '[')
	for i, item := range items {
		out = item.AppendJSON(appendComma(out, i))
	}
	return append(out, ']')
}

func appendComma(out []byte, position int) []byte {
	if position == 0 {
		return out
	}
	return append(out, ',')
}
