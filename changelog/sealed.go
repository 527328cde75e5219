package changelog

// segmentOverhead estimates the bookkeeping of a sealed segment.
const segmentOverhead = 512

// seal hands the open segment to the background, unless it is empty.
func (b *Backend) seal() { b.detach()() }

// detach puts the open segment in the log, and returns what starts the work on it.
func (b *Backend) detach() (start func()) {
	b.table.Flush()
	draft := b.open.Seal()
	if draft.Records() == 0 || b.replaying { // replayed changes are in the log already
		return draft.Free
	}
	b.mu.Lock()
	u := b.mu.log.append(int64(draft.Size()), b.config.Objects != nil)
	b.mu.Unlock()
	if u == nil {
		return draft.Free
	}
	draftCost := draft.Size() + segmentOverhead
	b.charge(draftCost)
	return func() {
		b.workers.Go(func() {
			data, _ := draft.Encode(b.config.Groups)
			b.workers.Go(draft.Free) // the upload need not wait for the system to take the pages back
			cost := len(data) + segmentOverhead
			b.charge(cost - draftCost)
			b.upload(u, data)
			b.pools.Sequential.Free(data)
			b.charge(-cost)
		})
		if b.config.OnSeal != nil {
			b.config.OnSeal()
		}
	}
}

// charge changes what the sealed segments cost, which are in memory until their uploads have ended.
func (b *Backend) charge(bytes int) {
	b.mu.Lock()
	b.mu.heldBytes += bytes
	b.mu.Unlock()
	if bytes < 0 {
		b.progress.Raise()
	}
}
