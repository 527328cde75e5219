// Package offline reads and writes state outside a job, with the typed states of package state.
//
// A [Reader] opens any checkpoint or savepoint, to look inside it or to repair it.
// A [Writer] builds a savepoint from nothing, to bootstrap a job. Both show an
// operator as one task that owns every key. Keyed state may be larger than memory;
// it is kept in a working directory until Close.
//
// Reading never writes to the location and never takes it over, so it is safe
// beside a running job.
//
// # Hazards
//
//   - One goroutine uses a reader or a writer, and all of its states.
//   - A reader holds a private copy. Changes to it go nowhere, unless [Reader.Save] writes them out.
//   - As in a job, declaring a name that is not stored gives an empty state. state.Describe lists what is there.
//   - Entries expire by [ReaderOptions.Clock], as in a job that restored them now. To see them as they were, give it the time of the cut.
//   - Operator state is held in memory, as it is in a job.
package offline
