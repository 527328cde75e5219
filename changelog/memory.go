package changelog

const (
	// callCost is the credit that any call uses, so that upkeep goes on while nothing grows.
	callCost = 16
	// effortPerByte is how much of the table a round of upkeep may look at, for each byte of credit.
	effortPerByte = 16
	// trimStep is the effort of one round for a goroutine that has nothing else to do.
	trimStep = 4 << 20
	minShare = 16 << 10
)

// observe exchanges news with the background, follows the budget, and returns the memory of the log.
func (b *Backend) observe() (log int) {
	budget, bulk := b.config.Budget.Changelog()-b.downloaded, b.limits.bulk
	b.limits = limitsFor(max(budget-int64(bulk), budget/8))
	b.limits.bulk = bulk
	b.table.SetBudget(b.limits.share)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, step := range b.mu.feed.done {
		if b.feeding--; step.batch != nil {
			b.table.Applied(step.batch)
		} else {
			b.table.Surveyed(step.survey)
		}
	}
	b.mu.feed.done = nil
	b.publish()
	return b.mu.heldBytes + b.open.Size()
}

// publish needs both mutexes.
func (b *Backend) publish() {
	b.counts.steps, b.counts.ownerBytes = b.table.Steps, b.table.Size()+b.open.Size()
	b.mu.published = b.counts
}

// review trims the table with some effort, and gives the feeder what it should have.
// It returns by how much the memory is over the share, and whether the table is far over its limit with more to trim.
func (b *Backend) review(effort int) (excess int, unfinished bool) {
	log := b.observe()
	limit := b.limits.table(log)
	unfinished = b.table.Trim(limit, effort)
	b.pools.Random.Spare(limit - b.table.Size())
	if log > b.limits.share/5 {
		b.pools.Random.Squeeze() // the log takes what the table gives up, but not the same pages
	}
	// With a second batch in hand the feeder need not wait for the owner. What is not dirty can
	// be in the way too, if it shares its pages or chunks with what is: spare room, and a little garbage.
	farOver := b.table.IsFarOver(limit)
	dirty, stuck := b.table.Dirty(), b.table.Live() > limit || farOver
	if dirty > limit/16*9 && b.feeding < 2 || dirty > 0 && stuck && b.feeding == 0 {
		if b.seal(); b.table.Dirty() > 0 {
			b.enqueue(feedStep{batch: b.table.FreezeMost()})
		}
	} else if b.feeding == 0 {
		if survey := b.table.NextSurvey(); survey != nil {
			b.enqueue(feedStep{survey: survey})
		}
	}
	return b.table.Size() + log - b.limits.share, unfinished && farOver
}

// upkeep is the owner's review, in proportion to the credit spent, which it renews.
func (b *Backend) upkeep() (excess int) {
	b.cadence.makeWay()
	b.table.EndLoan()
	b.limits.bulk = max(0, b.limits.bulk-b.limits.round)
	excess, _ = b.review(effortPerByte * (b.limits.round - b.credit))
	b.credit, b.used = b.limits.round, b.table.Size()+b.open.Size()
	return excess
}

// spend charges a call, and whatever the memory has grown by since the last, and reports whether upkeep is due.
func (b *Backend) spend() bool {
	used := b.table.Size() + b.open.Size()
	b.credit, b.used = b.credit-callCost-max(0, used-b.used), used
	return b.credit < 0
}

func (b *Backend) join() {
	if !b.joined {
		b.joined = true
		b.config.Budget.Join()
	}
}

// beforeRead reports whether it took a round of upkeep.
func (b *Backend) beforeRead() bool {
	if b.spend() {
		b.join()
		b.upkeep()
		b.unchecked = true
		return true
	}
	return false
}

// checkShare may be called from any goroutine.
func (b *Backend) checkShare() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mu.published.ownerBytes > b.fullShare()/8*7 {
		b.oversized.Raise()
	}
}

// shrink is the feeder's step towards a share that has become smaller, since the
// owner may be idle. It reports whether another is needed.
func (b *Backend) shrink() (more bool) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	if b.usable() != nil {
		return false
	}
	if b.observe(); b.segmentFull() {
		b.seal()
	}
	_, unfinished := b.review(trimStep)
	return b.table.IsFarOver(b.limits.table(b.observe())) && (unfinished || b.feeding > 0)
}
