package state

// Span selects map keys, and the direction to go through them. The zero Span is
// all of them, ascending.
type Span[M any] struct {
	lower, upper       M
	hasLower, hasUpper bool
	// through includes upper.
	through bool
	reverse bool
}

// From selects lower and the map keys above it.
func From[M any](lower M) Span[M] { return Span[M]{lower: lower, hasLower: true} }

// Below selects the map keys below upper.
func Below[M any](upper M) Span[M] { return Span[M]{}.Below(upper) }

// Through selects upper and the map keys below it.
func Through[M any](upper M) Span[M] { return Span[M]{}.Through(upper) }

// Below returns the span ending just before upper, as in From(a).Below(b).
func (s Span[M]) Below(upper M) Span[M] {
	s.upper, s.hasUpper, s.through = upper, true, false
	return s
}

// Through returns the span ending with upper, as in From(a).Through(b).
func (s Span[M]) Through(upper M) Span[M] {
	s.upper, s.hasUpper, s.through = upper, true, true
	return s
}

// Backward returns the same map keys, in descending order.
func (s Span[M]) Backward() Span[M] {
	s.reverse = true
	return s
}
