package rawstate

// boundary works out whether a cut that the owner has not asked for would fall between two records.
type boundary struct {
	// changes is the store's count when the owner was last known to be between two.
	changes uint64
	// positionLists counts the declared lists that may hold a source's position.
	positionLists int
	// hasSink is set once a sink has declared its list, and outputs counts what sinks have been given.
	hasSink bool
	outputs uint64
	// inBurst holds through an Advance that began between two records, for as long as
	// each callback's output is seen to reach a sink, and so is in no buffer before it.
	inBurst bool
}

// FiringBetweenRecords reports whether a cut in the present pause would hold nothing half done.
func (s *Store) FiringBetweenRecords() bool { return s.boundary.inBurst }

// NoteChange tells the store of output that the next checkpoint will commit.
// A callback that fails after it is half done.
func (s *Store) NoteChange() { s.boundary.outputs++ }

// changes counts all that the user has done which a checkpoint would capture.
func (s *Store) changes() uint64 { return s.writes + s.operatorWrites + s.boundary.outputs }

func (s *Store) markBetweenRecords() {
	if !s.firing.advancing {
		s.boundary.changes = s.changes()
	}
}

func (s *Store) isBetweenRecords() bool {
	return s.boundary.positionLists == 0 || s.boundary.changes == s.changes()
}
