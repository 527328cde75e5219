package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/sink/internal/ending"
)

const (
	asksAtOnce = 32
	// releaseTimeout is short because a release only saves space: the next request says the same.
	releaseTimeout = time.Second
)

// driver is the part of a committer that belongs to its goroutine. It does the machine's I/O.
type driver[R any] struct {
	*Committer
	config  Config[R]
	ask     AskFunc
	address address
	machine twophase.Committer
	// opened says that Config.Open has succeeded.
	opened bool
	// failingSince is zero if there has been no failure since the last progress.
	failingSince time.Time
	// absentSince is when asking the writers began to fail, or zero.
	absentSince time.Time
	// tidiedAfter counts the drains before the last Tidy that succeeded.
	tidiedAfter int
	// last stands for the latest commit. A receipt covers all before it, so none
	// is of the round skippedIn, in which Policy.SkipUnconfirmed has dropped output.
	last      receipts.Receipt
	skippedIn cairn.CheckpointID
}

// settle carries on with the current round, or a new one, until its output is committed.
func (d *driver[R]) settle(ctx context.Context) error {
	d.machine.Begin()
	for missing := d.machine.Missing(); len(missing) > 0; missing = d.machine.Missing() {
		if err := d.collect(ctx, missing); err != nil {
			return err
		}
	}
	if !d.opened && d.config.Open != nil {
		if err := d.call(ctx, func(ctx context.Context) error { return d.config.Open(ctx, Instant(d.machine.Horizon())) }); err != nil {
			return fmt.Errorf("open the target: %w", err)
		}
	}
	commits := 0
	if !d.opened {
		var err error
		if commits, err = d.skipDrained(ctx); err != nil {
			return err
		}
	}
	d.opened = true
	for next, due := d.machine.Next(); due; next, due = d.machine.Next() {
		if err := d.commit(ctx, next); err != nil {
			return err
		}
		d.machine.Done(next.Instant)
		d.failingSince = time.Time{}
		if d.machine.Round != d.skippedIn {
			d.last = d.receiptFor(next)
		}
		commits++
	}
	d.failingSince = time.Time{}
	if commits > 0 {
		d.release(ctx)
	}
	return nil
}

// skipDrained passes over the restored commits if an earlier run has drained them, and counts them.
func (d *driver[R]) skipDrained(ctx context.Context) (commits int, err error) {
	var last receipts.Receipt
	after := d.machine.Clone()
	for next, due := after.Next(); due; next, due = after.Next() {
		after.Done(next.Instant)
		last, commits = d.receiptFor(next), commits+1
	}
	if commits == 0 {
		return 0, nil
	}
	var drained bool
	err = d.call(ctx, func(ctx context.Context) (err error) {
		drained, err = receipts.Of(d.store).Renew(ctx, last)
		return err
	})
	if err != nil || !drained {
		return 0, err
	}
	d.machine, d.last = after, last
	return commits, nil
}

// receiptFor is of the latest checkpoint that the round covers. It knows the sink by the end of
// its stream's name, which is the same in every lineage.
func (d *driver[R]) receiptFor(commit twophase.Commit) receipts.Receipt {
	return receipts.Receipt{
		Sink: strings.TrimPrefix(d.machine.Stream, string(d.address.Lineage)+"-"), Commit: commitID(commit),
		Writer: d.store.Info().Attempt, Cut: d.machine.Round - 1,
	}
}

// call runs one request under its deadline, unless the task has been fenced or replaced.
func (d *driver[R]) call(ctx context.Context, request func(context.Context) error) error {
	if err := d.store.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, d.config.Policy.Timeout)
	defer cancel()
	return request(ctx)
}

// askAll returns the writers' reports, or nil for each that gave none, and the first error.
func (d *driver[R]) askAll(ctx context.Context, writers []int) ([]*twophase.Report, error) {
	request := Request{letter[twophase.Request]{To: d.address, Body: d.machine.Request()}}
	reports := make([]*twophase.Report, len(writers))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(asksAtOnce)
	for i, writer := range writers {
		group.Go(func() error {
			return d.call(ctx, func(ctx context.Context) error {
				report, err := d.ask(ctx, writer, request)
				body := report.letter.Body
				if err == nil && (report.letter.To != d.address || body.Writer != writer || body.Epoch != d.machine.Epoch || body.Covered != d.machine.Round) {
					err = errors.New("the report does not answer the request")
				}
				if err != nil {
					// Not wrapped: that a writer is fenced says nothing about the committer.
					return errors.New(fmt.Sprintf("ask writer %d: ", writer) + err.Error())
				}
				reports[i] = &body
				return nil
			})
		})
	}
	return reports, group.Wait()
}

func (d *driver[R]) collect(ctx context.Context, writers []int) error {
	reports, err := d.askAll(ctx, writers)
	for _, report := range reports {
		if report != nil {
			err = errors.Join(err, backoff.Permanent(d.machine.Receive(*report)))
		}
	}
	return err
}

// release lets the writers drop what is committed.
func (d *driver[R]) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	writers := make([]int, len(d.machine.Heard))
	for i := range writers {
		writers[i] = i
	}
	_, _ = d.askAll(ctx, writers)
}

// commitID must never change: targets have stored it.
func commitID(commit twophase.Commit) string {
	return fmt.Sprintf("%s-%016x", Instant(commit.Instant), xxh3.HashString(fmt.Sprint(commit.Attempts)))
}

func (d *driver[R]) commit(ctx context.Context, next twophase.Commit) error {
	commit := Commit[R]{Results: make([]R, len(next.Results)), Identity: Identity{
		ID: commitID(next), Instant: Instant(next.Instant), Inherited: next.Instant.Stream != d.machine.Stream, Owner: d.machine.Epoch,
	}}
	for i, encoded := range next.Results {
		var err error
		if commit.Results[i], err = d.config.Codec.Decode(encoded); err != nil {
			return backoff.Permanent(fmt.Errorf("decode a result of commit %s: %w", commit.ID, err))
		}
	}
	err := d.call(ctx, func(ctx context.Context) error { return d.config.Commit(ctx, commit) })
	if err == nil {
		return nil
	}
	err = fmt.Errorf("commit %s: %w", commit.ID, err)
	switch {
	case !errors.Is(err, ErrLost) && !errors.Is(err, ErrUnknownOutcome):
		return err
	case !commit.Inherited && commit.Instant.Epoch == commit.Owner:
		return backoff.Permanent(err)
	case !d.config.Policy.SkipUnconfirmed:
		return backoff.Permanent(fmt.Errorf("%w; set Policy.SkipUnconfirmed to go on without it", err))
	}
	d.logger.Warn("restored output is skipped", "results", len(commit.Results), "error", err)
	d.skippedIn = d.machine.Round
	return nil
}

// tidy is thorough if any of so many drains is new to it.
func (d *driver[R]) tidy(ctx context.Context, drains int) error {
	if !d.tidies {
		return nil
	}
	if drains > d.tidiedAfter {
		ctx = ending.With(ctx)
	}
	if err := d.call(ctx, func(ctx context.Context) error { return d.config.Tidy(ctx, Instant(d.machine.Horizon())) }); err != nil {
		return fmt.Errorf("tidy the target: %w", err)
	}
	d.tidiedAfter = drains
	return nil
}
