package layout

const (
	chunkSize  = 8
	moreFollow = chunkSize + 1
)

var padding [chunkSize]byte

// AppendOrdered appends data in a form that is prefix-free and sorts as data does.
func AppendOrdered(dst, data []byte) []byte {
	for ; len(data) > chunkSize; data = data[chunkSize:] {
		dst = append(append(dst, data[:chunkSize]...), moreFollow)
	}
	return append(append(append(dst, data...), padding[len(data):]...), byte(len(data)))
}

// CutOrdered undoes the AppendOrdered at the start of b, appending the data to
// dst. The rest aliases b.
func CutOrdered(dst, b []byte) (data, rest []byte, ok bool) {
	for ; len(b) > chunkSize; b = b[chunkSize+1:] {
		switch size := int(b[chunkSize]); {
		case size == moreFollow && len(b) > 2*chunkSize+1 && b[2*chunkSize+1] != 0:
			dst = append(dst, b[:chunkSize]...)
		case size <= chunkSize && string(b[size:chunkSize]) == string(padding[size:]):
			return append(dst, b[:size]...), b[chunkSize+1:], true
		default:
			return nil, nil, false
		}
	}
	return nil, nil, false
}

// AppendRowEnd appends what sorts after every member of a list or a map.
func AppendRowEnd(row []byte) []byte {
	return append(row, "\xff\xff\xff\xff\xff\xff\xff\xff\xff"...)
}
