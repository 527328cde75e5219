package s3test

import (
	"math/rand/v2"
	"net/http"
	"time"
)

// Op is a kind of S3 request.
type Op string

// The requests that a store sends.
const (
	Put      Op = "put"
	Get      Op = "get"
	List     Op = "list"
	Delete   Op = "delete"
	Begin    Op = "begin multipart"
	PutPart  Op = "put part"
	Complete Op = "complete multipart"
	Abort    Op = "abort multipart"
	ListOpen Op = "list multipart"
)

func opOf(r *http.Request) Op {
	query := r.URL.Query()
	switch {
	case query.Has("list-type"):
		return List
	case r.Method == http.MethodGet && query.Has("uploads"):
		return ListOpen
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return Get
	case query.Has("uploads"):
		return Begin
	case query.Has("partNumber"):
		return PutPart
	case r.Method == http.MethodPut:
		return Put
	case !query.Has("uploadId"):
		return Delete
	case r.Method == http.MethodPost:
		return Complete
	}
	return Abort
}

// Fault is what the proxy does to one request.
type Fault int

// The server sees the request only with None, LostReply and CutReply.
const (
	None        Fault = iota
	Unavailable       // answers 503
	Conflict          // answers 409 ConditionalRequestConflict
	Denied            // answers 403
	Reset             // resets the connection
	Hang              // never answers
	LostReply         // resets the connection in place of the reply
	CutReply          // resets the connection halfway through the reply's body
)

// Faults is how a Proxy misbehaves. The zero value passes everything through.
type Faults struct {
	// These are the shares of all requests, from 0 to 1, that get each Fault.
	Unavailable, Reset, Hang, LostReply, CutReply float64

	// Latency delays every request.
	Latency time.Duration
	// Outage resets every connection that brings a request.
	Outage bool
	// StripIfNoneMatch makes the server overwrite, like one without conditional writes.
	StripIfNoneMatch bool

	// Choose, if set, decides in place of the shares. It is given the number of earlier
	// requests of that kind since Set, and the request's path. Calls do not overlap.
	Choose func(op Op, earlier int, path string) Fault
}

// First returns Faults that give the first n requests of one kind a fault.
func First(n int, op Op, fault Fault) Faults {
	return Faults{Choose: func(got Op, earlier int, _ string) Fault {
		if got == op && earlier < n {
			return fault
		}
		return None
	}}
}

func (f Faults) choose(random *rand.Rand, op Op, earlier int, path string) Fault {
	if f.Outage {
		return Reset
	}
	if f.Choose != nil {
		return f.Choose(op, earlier, path)
	}
	draw := random.Float64()
	for fault, share := range [...]float64{
		Unavailable: f.Unavailable, Reset: f.Reset, Hang: f.Hang, LostReply: f.LostReply, CutReply: f.CutReply,
	} {
		if draw -= share; draw < 0 {
			return Fault(fault)
		}
	}
	return None
}
