package main

import "github.com/cairn-state/cairn"

// aligner holds back each input that has sent a barrier, until all have.
type aligner struct {
	// open counts the inputs that have not ended.
	open int
	// latest is the newest trigger seen, and held has a barrier for each input that waits at it.
	latest cairn.Trigger
	held   []*barrier
}

func (a *aligner) add(b *barrier) {
	switch {
	case b.trigger.ID < a.latest.ID: // its checkpoint has been overtaken
		b.resume <- struct{}{}
		return
	case b.trigger.ID > a.latest.ID: // this input will never send the one that the others wait at
		a.release()
	}
	a.latest, a.held = b.trigger, append(a.held, b)
}

// cutIfAligned cuts once every input has sent the barrier or has ended.
func (a *aligner) cutIfAligned(cut func(cairn.Trigger) error) error {
	if len(a.held) == 0 || len(a.held) < a.open {
		return nil
	}
	defer a.release()
	return cut(a.latest)
}

func (a *aligner) release() {
	for _, b := range a.held {
		b.resume <- struct{}{}
	}
	a.held = nil
}
