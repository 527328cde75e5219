package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/cenkalti/backoff/v5"
)

// maxRetryTime is how long after a request's first try another may begin.
const maxRetryTime = 2 * time.Minute

var errStalled = errors.New("the server stopped responding")

// A try is one sending of a request. Its context ends when the watchdog fires.
type try struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	patience time.Duration
	watchdog *time.Timer
	kept     bool // someone is still reading the reply, and will call end
}

func newTry(ctx context.Context, patience time.Duration) *try {
	ctx, cancel := context.WithCancelCause(ctx)
	return &try{ctx: ctx, cancel: cancel, patience: patience, watchdog: time.AfterFunc(patience, func() { cancel(errStalled) })}
}

// progress starts the watchdog afresh. Any goroutine may call it.
func (t *try) progress() { t.watchdog.Reset(t.patience) }

func (t *try) end() {
	t.watchdog.Stop()
	t.cancel(nil)
}

// retry calls send until it succeeds or fails for good. The SDK's retryer would
// not do: it cannot see a stall, a conflict or a reply that breaks off.
func (b *Bucket) retry(ctx context.Context, send func(*try) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	patience := b.options.StallTimeout
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/4)
	}
	var lastFault error
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 2 * time.Second,
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		t := newTry(ctx, patience)
		err := send(t)
		stalled := errors.Is(context.Cause(t.ctx), errStalled)
		if !t.kept {
			t.end()
		}
		switch {
		case err == nil:
			return struct{}{}, nil
		case stalled:
			err = fmt.Errorf("%w for %v", errStalled, patience.Round(time.Millisecond))
			patience *= 2
		case ctx.Err() != nil || !transient(err):
			return struct{}{}, backoff.Permanent(err)
		}
		lastFault = err
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(uint(b.maxTries)), backoff.WithMaxElapsedTime(maxRetryTime))
	if err == nil || ctx.Err() == nil {
		return err
	}
	if lastFault != nil {
		return fmt.Errorf("%w, after: %w", ctx.Err(), lastFault)
	}
	return ctx.Err()
}

// transient reports whether sending the request again may help.
func transient(err error) bool {
	switch errorCode(err) {
	case "ConditionalRequestConflict", "OperationAborted", "InternalError", "ServiceUnavailable":
		return true
	}
	if verdict := awsretry.IsErrorRetryables(awsretry.DefaultRetryables).IsErrorRetryable(err); verdict != aws.UnknownTernary {
		return verdict.Bool()
	}
	// What remains is a good reply that broke off.
	_, garbled := errors.AsType[*smithy.DeserializationError](err)
	return errors.Is(err, io.ErrUnexpectedEOF) || garbled && httpStatus(err) == http.StatusOK
}

// errorCode returns S3's name for err, if it has one.
func errorCode(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return ""
}

// httpStatus returns the status of the reply behind err, if there was one.
func httpStatus(err error) int {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.HTTPStatusCode()
	}
	return 0
}
