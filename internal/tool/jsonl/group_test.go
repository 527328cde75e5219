package jsonl

import (
	"bufio"
	"bytes"
	"io"
	"testing"
)

// FuzzGroup requires that the partitions of an input that is accepted have all of its lines but the first.
func FuzzGroup(f *testing.F) {
	const group = `{"type":"group","partitions":2}` + "\n"
	f.Add([]byte(group + `{"partition":0,"a":1}` + "\r\n\n" + ` { "partition" : 1 , "b":"` + string(bytes.Repeat([]byte("x"), 300)) + `"}`))
	f.Add([]byte(group + `{"partition":1,"a":1}` + "\n" + `{"partition":0,"a":1}` + "\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		in := bufio.NewReaderSize(bytes.NewReader(input), startSize)
		partitions, err := ReadGroup(in)
		if err != nil {
			return
		}
		var got, want []byte
		for partition := range partitions {
			lines, err := io.ReadAll(PartitionReader(in, partition, partitions))
			if got = append(got, lines...); err != nil {
				return
			}
		}
		rest, _ := io.ReadAll(in)
		if want = input; partitions > 0 {
			_, lines, _ := bytes.Cut(input, []byte("\n"))
			want = nil
			for line := range bytes.Lines(lines) {
				if field := partitionField.Find(line[:min(len(line), startSize)]); field != nil {
					want, line = append(want, '{'), line[len(field):]
				}
				want = append(want, line...)
			}
		}
		// A first line may be padded beyond what is looked at, and leaves a blank one.
		if got = append(got, rest...); !bytes.HasSuffix(got, want) || partitions > 0 && len(rest) > 0 {
			t.Errorf("%d partitions gave %q, want %q", partitions, got, want)
		}
	})
}
