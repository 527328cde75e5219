package table

// A row starts short: one page inside its entry, complete or not. It turns long
// when it outgrows the page, or when only its lower members are all known.

func (e entry) page() page {
	start := e.keyEnd()
	return page{data: e[start : start+e.valueSize() : e.size()], last: int(e.word())}
}

func (e entry) setPage(p *page) {
	e.setValueSize(len(p.data))
	e.setWord(uint64(p.last))
}

// memberRef is where a member is, or would go. It holds until its row changes.
type memberRef struct {
	row      *pagedRow // nil in a short row
	leaf     int
	at, size int
	// covered is set if the row would hold the member if it existed.
	covered bool
}

func (t *Table) seekMember(m *memberRef, e entry, name []byte) cell {
	var p page
	if e.kind() == shortRow {
		p, m.covered = e.page(), e.has(tagComplete)
	} else {
		m.row = t.long.of(e)
		m.covered = m.row.covers(name)
		if len(m.row.leaves) > 0 {
			m.leaf = m.row.leafOf(name)
			p = m.row.leaves[m.leaf].page
		}
	}
	if m.at, m.size = p.seek(name); m.size == 0 {
		return missing(m.covered)
	}
	return p.cell(m.at)
}

func (t *Table) getMember(e entry, name []byte) cell {
	var m memberRef
	return t.seekMember(&m, e, name)
}

// findMember is seekMember in a row that it adds if need be.
func (t *Table) findMember(m *memberRef, at *place, key []byte, rowSize int) cell {
	if at.entry == nil {
		t.insertRow(at, key[:rowSize], narrowHeader+len(key)-rowSize+8)
	}
	return t.seekMember(m, at.entry, key[rowSize:])
}

func (t *Table) insertRow(at *place, row []byte, room int) {
	t.insert(at, row, shortRow, room)
	if t.whole {
		at.entry.tag(tagComplete)
	}
}

// needless reports whether a cell says only what its row's completeness says too.
func (t *Table) needless(c cell, covered bool) bool {
	return covered && c.flags&absent != 0 && !t.dirty(c.stamp)
}

func (t *Table) setMember(m *memberRef, at *place, name []byte, c cell) {
	if m.row == nil && t.setShortMember(m, at, name, c) {
		return
	}
	if t.needless(c, m.covered) {
		t.long.remove(m)
	} else {
		t.long.put(m, name, c)
	}
	t.long.dropSettledHead(m.row, t.applied)
}

// setShortMember reports false if it had to make the row long instead.
func (t *Table) setShortMember(m *memberRef, at *place, name []byte, c cell) bool {
	p := at.entry.page()
	if t.needless(c, m.covered) {
		p.remove(m.at, m.size)
		at.entry.setPage(&p)
		return true
	}
	size := memberSize(name, c.value)
	if len(p.data)+size-m.size > cap(p.data) {
		if m.covered {
			t.dropNeedless(at.entry)
			t.seekMember(m, at.entry, name)
		}
		need := at.entry.valueSize() + size - m.size
		if need > pageSize {
			t.lengthen(at)
			t.seekMember(m, at.entry, name)
			return false
		}
		if need > at.entry.room() {
			t.move(at, min(pageSize, need+need/2))
		}
		p = at.entry.page()
	}
	p.put(m.at, m.size, name, c)
	at.entry.setPage(&p)
	return true
}

// dropNeedless removes the clean absences of a short row.
func (t *Table) dropNeedless(e entry) {
	p := e.page()
	p.filter(func(at int) bool { return !p.absent(at) || t.dirty(p.stamp(at)) })
	e.setPage(&p)
}

func (t *Table) lengthen(at *place) {
	e := at.entry
	number := t.long.add(e.key(), e.page(), e.has(tagComplete))
	e.setKind(longRow)
	e.setWord(uint64(number))
	e.setValueSize(0)
}

// shorten undoes lengthen for a row of one leaf, and forgets its frontier.
func (t *Table) shorten(at *place) {
	number := int(at.entry.word())
	r := t.long.rows[number]
	p := r.leaves[0].page
	t.move(at, len(p.data))
	e := at.entry
	e.setKind(shortRow)
	e.setPage(&p)
	copy(e.value(), p.data)
	if e.untag(tagComplete); r.complete {
		e.tag(tagComplete)
	}
	t.long.freeLeaf(r.leaves[0])
	t.long.drop(number)
}

// Cover notes that the table now has every member of a row below frontier, or
// all members if that is nil.
func (t *Table) Cover(row, frontier []byte) {
	at := t.find(row)
	if at.entry == nil {
		t.insertRow(&at, row, 0)
	}
	if at.entry.kind() == shortRow {
		if frontier == nil {
			at.entry.tag(tagComplete)
			return
		}
		t.lengthen(&at)
	}
	t.long.setFrontier(t.long.of(at.entry), frontier, frontier == nil)
}

// Row is a view of a row, valid until the table changes.
type Row struct {
	// Complete is set if the table has every member.
	Complete bool
	// Frontier is, in an incomplete row, the name below which it has every member.
	Frontier []byte

	short page
	long  *pagedRow
}

// Row views a row, and counts that as a read of it.
func (t *Table) Row(row []byte) Row {
	e := t.find(row).entry
	if e == nil {
		return Row{Complete: t.whole}
	}
	e.warm()
	return t.view(e)
}

func (t *Table) view(e entry) Row {
	if e.kind() == shortRow {
		return Row{Complete: e.has(tagComplete), short: e.page()}
	}
	long := t.long.of(e)
	return Row{Complete: long.complete, Frontier: long.frontier, long: long}
}

// HeadExceeds reports whether more than limit bytes lie between the row's first
// present member and its frontier.
func (r *Row) HeadExceeds(limit int) bool {
	if r.long == nil {
		return false
	}
	first, _ := r.long.liveLeaves()
	for _, l := range r.long.leaves[first:] {
		if !r.long.covers(l.name(0)) {
			break
		}
		if limit -= len(l.data); limit < 0 {
			return true
		}
	}
	return false
}
