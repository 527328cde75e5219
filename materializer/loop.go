package materializer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func (m *Materializer) loop(ctx context.Context) {
	defer close(m.done)
	for ctx.Err() == nil && m.Err() == nil {
		m.trimTables()
		id, running, lookAgain := m.poll(time.Now())
		if running {
			m.run(ctx, id)
			continue
		}
		m.warnIfOverdue(time.Now())
		if m.foldIfOwed(ctx) {
			continue
		}
		select {
		case <-ctx.Done():
		case <-m.wake:
		case <-lookAgain:
		}
	}
}

// poll asks the ledger for a run if one is due. If none is running, lookAgain
// fires when time alone could change that.
func (m *Materializer) poll(now time.Time) (id ref.MaterializationID, running bool, lookAgain <-chan time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.renewers) > 0 && len(m.ledger.Open()) == 0 {
		m.ledger.Request(now)
	}
	if id, running = m.ledger.Running(); running {
		return id, true, nil
	}
	// A savepoint ends by itself, but a base needs a checkpoint, which a renewer may be holding up.
	// Its run is not owed, since that would close the guard again before it came back.
	if slices.ContainsFunc(m.ledger.Open(), func(e Entry) bool { return e.Phase != Saving }) {
		for _, renewer := range m.renewers {
			renewer <- m.skipped()
		}
		m.renewers = nil
	}
	log, policy := m.config.Backend.Stats(), m.config.Policy
	if !log.Unmaterialized && m.lastErr == nil {
		// The delegate may yet shrink, and says nothing when it does.
		return 0, false, time.After(max(policy.Every, time.Second))
	}
	startAt := m.dueAt
	if m.full(log) || m.lastErr != nil {
		startAt = m.notBefore
	}
	if !now.Before(startAt) {
		m.ledger.Request(now)
	}
	if since, owed := m.ledger.Owed(); owed {
		startAt = slices.MaxFunc([]time.Time{since, m.warnedAt}, time.Time.Compare).Add(policy.OverdueAfter)
	}
	id, running = m.ledger.Running()
	return id, running, time.After(startAt.Sub(now))
}

func (m *Materializer) warnIfOverdue(now time.Time) {
	m.mu.Lock()
	overdue := m.overdue(now)
	m.mu.Unlock()
	if overdue == nil || now.Sub(m.warnedAt) < m.config.Policy.OverdueAfter {
		return
	}
	m.warnedAt = now
	m.config.Logger.Warn("materialization is overdue, and the log is growing",
		"due", overdue.Due, "blocker", overdue.Blocker.ID, "since", overdue.Blocker.Since, "why", overdue.Blocker.Phase.String())
	if m.config.OnOverdue != nil {
		m.config.OnOverdue(overdue)
	}
}

// foldIfOwed has the backend shorten its log for as long as the guard holds a run back.
func (m *Materializer) foldIfOwed(ctx context.Context) (folded bool) {
	ctx, cancel := context.WithTimeout(ctx, m.config.Policy.Timeout)
	defer cancel()
	m.mu.Lock()
	_, owed := m.ledger.Owed()
	m.stopFold = cancel
	m.mu.Unlock()
	if !owed {
		return false
	}
	folded, err := m.config.Backend.Fold(ctx, m.config.Policy.LogBytes)
	if err != nil && !errors.Is(err, context.Canceled) {
		m.config.Logger.Warn("the log was not folded, and goes on growing", "error", err)
	}
	if folded {
		m.mu.Lock()
		m.stats.Folds++
		m.mu.Unlock()
	}
	if (folded || err != nil) && m.config.OnFold != nil {
		m.config.OnFold()
	}
	return folded
}

// trimTables drops the local copies of older bases once the latest is confirmed.
func (m *Materializer) trimTables() {
	m.mu.Lock()
	base := m.adopted
	confirmed := base != nil && !slices.ContainsFunc(m.ledger.Open(), func(e Entry) bool { return e.ID == base.ID })
	if confirmed {
		m.adopted = nil
	}
	m.mu.Unlock()
	if confirmed && m.config.Tables != nil {
		m.config.Tables.KeepOnly(*base)
	}
}

// run takes one ID out of phase Uploading, by adopting its base, or else failing or cancelling it.
func (m *Materializer) run(ctx context.Context, id ref.MaterializationID) {
	m.mu.Lock()
	renewing := len(m.renewers) > 0
	m.waiters, m.renewers = append(m.waiters, m.renewers...), nil
	m.mu.Unlock()

	started := time.Now()
	base, uploaded, err := m.store(ctx, id)
	result := Result{ID: id, Duration: time.Since(started), Bytes: base.Size(), UploadedBytes: uploaded}
	stopped := err != nil && ctx.Err() != nil
	if err == nil && renewing && m.config.Tables != nil {
		m.config.Tables.KeepOnly(base)
	}

	m.mu.Lock()
	m.stats.UploadedBytes += uploaded
	switch {
	case err == nil:
		m.adopt(base, started)
	case stopped:
		m.ledger.cancel(id, time.Now())
		result.Err = fmt.Errorf("materialization %d was cancelled: %w", id, statebackend.ErrClosed)
	default:
		result.Err = m.fail(id, err)
	}
	for _, waiter := range m.waiters {
		waiter <- result.Err
	}
	m.waiters = nil
	m.mu.Unlock()

	if stopped {
		return
	}
	if result.Err != nil {
		m.config.Logger.Warn("materialization failed", "id", id, "error", result.Err)
	}
	if m.config.OnResult != nil {
		m.config.OnResult(result)
	}
}

// adopt needs m.mu, so that the ledger hears of the base before any cut that names it.
func (m *Materializer) adopt(base ref.Base, started time.Time) {
	m.config.Backend.Adopt(base)
	m.ledger.Adopt(base.ID)
	m.adopted, m.lastErr, m.dueAt, m.notBefore = &base, nil, started.Add(m.config.Policy.Every), time.Time{}
	m.schedule = ref.Schedule{Since: started.UnixMilli()}
	m.stats.Materializations++
	m.stats.BaseTime, m.stats.BaseBytes, m.failures = base.Time, base.Size(), outage.Streak{}
	m.retry.Reset()
}

// fail needs m.mu.
func (m *Materializer) fail(id ref.MaterializationID, cause error) error {
	err := fmt.Errorf("materialization %d: %w", id, cause)
	m.ledger.Fail(id, time.Now())
	if m.failures.Fail(time.Now(), m.config.Policy.FailureLimit, usualFailureLimit) {
		err = fmt.Errorf("%w (%d): %w", ErrGaveUp, m.failures.Count, err)
	}
	m.lastErr, m.notBefore = err, time.Now().Add(m.retry.NextBackOff())
	return err
}

// maxLog is the size from which a log is too long for the policy, and is also a third of what is stored.
func (m *Materializer) maxLog() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(3*min(m.config.Policy.LogBytes, math.MaxInt64/3), m.stats.BaseBytes) / 2
}

// store captures the delegate and uploads what is new in it.
func (m *Materializer) store(ctx context.Context, id ref.MaterializationID) (base ref.Base, uploaded int64, err error) {
	if slots := m.config.Slots; slots != nil {
		if err := slots.Acquire(ctx, 1); err != nil {
			return ref.Base{}, 0, err
		}
		defer slots.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.Policy.Timeout)
	defer cancel()

	capture, err := m.config.Backend.CaptureTidied(ctx, m.maxLog())
	if err != nil {
		return ref.Base{}, 0, err
	}
	base = ref.Base{ID: id, Format: m.config.Format, End: capture.End(), Time: time.Now()}
	snapshot, err := capture.Wait(ctx)
	if err != nil {
		return ref.Base{}, 0, err
	}
	defer func() {
		if err := snapshot.Close(); err != nil {
			m.config.Logger.Warn("could not remove a local snapshot", "error", err)
		}
	}()
	files, err := snapshot.Files(ctx)
	if err != nil {
		return ref.Base{}, 0, err
	}
	if base.Files, uploaded, err = m.uploader.upload(ctx, files); err != nil {
		return ref.Base{}, uploaded, err
	}
	if m.config.Tables != nil {
		for i, file := range files {
			m.config.Tables.Add(file, base.Files[i].Object)
		}
	}
	return base, uploaded, nil
}
