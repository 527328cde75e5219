package s3test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Proxy is a Place reached through a loopback proxy that counts requests and
// injects faults. Any goroutine may call Set and Counts.
type Proxy struct {
	*Place
	upstream  string
	transport *http.Transport

	mu     sync.Mutex
	random *rand.Rand
	faults Faults
	counts Counts
}

// Counts is the traffic since the last Set.
type Counts struct {
	// Requests includes those that got a fault.
	Requests map[Op]int
	Faults   map[Fault]int
	// Uploaded and Downloaded are the bytes in the bodies that were passed on.
	Uploaded, Downloaded int64
}

// Proxy starts a proxy to p, with no faults yet. The seed fixes the sequence of
// faults, which requests meet in their order of arrival.
func (p *Place) Proxy(seed uint64) *Proxy {
	proxy := &Proxy{upstream: p.Endpoint, transport: newTransport(p.t), random: rand.New(rand.NewPCG(seed, 0))}
	proxy.Set(Faults{})
	ctx, cancel := context.WithCancel(context.Background())
	server := httptest.NewUnstartedServer(http.HandlerFunc(proxy.serve))
	server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	server.Start()
	p.t.Cleanup(func() {
		cancel()
		server.CloseClientConnections()
		server.Close()
	})
	proxy.Place = At(p.t, server.URL, p.Prefix)
	return proxy
}

// Set replaces the faults, and starts the counts afresh.
func (p *Proxy) Set(faults Faults) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults, p.counts = faults, Counts{Requests: map[Op]int{}, Faults: map[Fault]int{}}
}

// Counts returns the traffic so far.
func (p *Proxy) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.counts
	counts.Requests, counts.Faults = maps.Clone(counts.Requests), maps.Clone(counts.Faults)
	return counts
}

func (p *Proxy) admit(r *http.Request) (Faults, Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	op := opOf(r)
	fault := p.faults.choose(p.random, op, p.counts.Requests[op], r.URL.Path)
	p.counts.Requests[op]++
	if fault != None {
		p.counts.Faults[fault]++
	}
	return p.faults, fault
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	faults, fault := p.admit(r)
	select {
	case <-time.After(faults.Latency):
	case <-r.Context().Done():
	}
	switch fault {
	case Unavailable:
		Refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	case Conflict:
		Refuse(w, r, http.StatusConflict, "ConditionalRequestConflict")
	case Denied:
		Refuse(w, r, http.StatusForbidden, "AccessDenied")
	case Reset:
		reset(w)
	case Hang:
		_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice a client leave
		<-r.Context().Done()
		reset(w)
	case None, LostReply, CutReply:
		if !p.relay(w, r, fault, faults.StripIfNoneMatch) {
			reset(w)
		}
	}
}

// Refuse answers a request with an S3 error.
func Refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>injected fault</Message></Error>", code)
}

func reset(w http.ResponseWriter) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// relay passes a request on, and reports whether the whole reply went back.
func (p *Proxy) relay(w http.ResponseWriter, r *http.Request, fault Fault, stripIfNoneMatch bool) bool {
	// The server may answer before it has the whole body, which must not cut that body short.
	_ = http.NewResponseController(w).EnableFullDuplex()
	reply, err := p.forward(r, stripIfNoneMatch)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	if fault == LostReply || fault == CutReply && reply.ContentLength == 0 {
		return false
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	body := counter{reply.Body, &p.mu, &p.counts.Downloaded}
	if fault == CutReply {
		_, _ = io.CopyN(w, body, max(0, reply.ContentLength/2))
		_ = http.NewResponseController(w).Flush()
		return false
	}
	_, err = io.Copy(w, body)
	return err == nil
}

func (p *Proxy) forward(r *http.Request, stripIfNoneMatch bool) (*http.Response, error) {
	out := r.Clone(r.Context()) // keeps Host, which is signed
	out.RequestURI = ""
	out.URL.Scheme, out.URL.Host, _ = strings.Cut(p.upstream, "://")
	if r.ContentLength != 0 {
		out.Body = io.NopCloser(counter{r.Body, &p.mu, &p.counts.Uploaded})
	}
	if stripIfNoneMatch && out.Header.Get("If-None-Match") != "" {
		// That header is signed too.
		out.Header.Del("If-None-Match")
		signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
		keys := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
		err := signer.SignHTTP(r.Context(), keys, out, out.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now())
		if err != nil {
			return nil, err
		}
	}
	return p.transport.RoundTrip(out)
}

// counter adds what passes through it to a total that mu guards.
type counter struct {
	reader io.Reader
	mu     *sync.Mutex
	total  *int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	*c.total += int64(n)
	return n, err
}
