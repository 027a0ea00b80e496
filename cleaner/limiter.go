package cleaner

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// limiterBurst is also the longest reservation, so a new rate soon applies.
const limiterBurst = medium.Chunk

// Limiter caps the bytes that all wipes and copies together read and write.
type Limiter struct{ bucket *rate.Limiter }

// NewLimiter makes a Limiter with no cap.
func NewLimiter() *Limiter { return &Limiter{rate.NewLimiter(rate.Inf, limiterBurst)} }

// SetRate changes the cap, for running wipes too. Zero lifts it.
func (l *Limiter) SetRate(bytesPerSecond int64) {
	if bytesPerSecond <= 0 {
		l.bucket.SetLimit(rate.Inf)
		return
	}
	l.bucket.SetLimit(rate.Limit(bytesPerSecond))
}

// Wait delays the moving of that many bytes, until ctx ends. A nil Limiter has no cap.
func (l *Limiter) Wait(ctx context.Context, bytes int64) error {
	for ; l != nil && bytes > 0 && ctx.Err() == nil; bytes -= limiterBurst {
		// Not WaitN, which fails early, with an error of its own, before a deadline.
		if delay := l.bucket.ReserveN(time.Now(), int(min(bytes, limiterBurst))).Delay(); delay > 0 {
			pause(ctx, delay)
		}
	}
	return context.Cause(ctx)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
