package offheap

import "time"

// fadeAfter is how long warm memory beyond the usual amount may go unneeded.
const fadeAfter = 2 * time.Second

// warmth is the free memory that a pool keeps resident, to save page faults. The pool's mutex guards it.
type warmth struct {
	// regions are not in use, and oldest first. bytes adds them up.
	regions []*region
	bytes   int
	// The usual amount may stay for good, and the spare one only while it is being reused.
	usual, spare int
	// While a fade is pending, unneeded is the least that bytes has been.
	fading   bool
	unneeded int
}

func (w *warmth) limit() int { return w.usual + w.spare }

func (w *warmth) remove(r *region) {
	r.warm, w.regions, w.bytes = false, without(w.regions, r), w.bytes-len(r.data)
	w.unneeded = min(w.unneeded, w.bytes)
}

// Spare lets the pool keep so many more free bytes resident, until the next call.
// They are a part of the caller's budget that it is not using: state that
// empties and fills again, as windows do, then finds its pages in place.
func (p *Pool) Spare(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm.spare = max(0, bytes)
	p.coolTo(p.warm.limit())
}

// keepWarm takes a region that has fallen out of use. What was freed last is the most likely to be wanted again.
func (p *Pool) keepWarm(r *region) {
	w := &p.warm
	if len(r.data) > w.limit() {
		p.release(r)
		return
	}
	r.warm, w.regions, w.bytes = true, append(w.regions, r), w.bytes+len(r.data)
	p.coolTo(w.limit())
	p.planFade()
}

func (p *Pool) planFade() {
	if w := &p.warm; w.bytes > w.usual && !w.fading {
		w.fading, w.unneeded = true, w.bytes
		time.AfterFunc(fadeAfter, p.fade)
	}
}

func (p *Pool) fade() {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := &p.warm
	p.coolTo(max(w.usual, w.bytes-w.unneeded))
	w.fading = false
	p.planFade()
}

// coolTo needs the mutex.
func (p *Pool) coolTo(bytes int) {
	for w := &p.warm; w.bytes > bytes; {
		oldest := w.regions[0]
		w.remove(oldest)
		p.release(oldest)
	}
}
