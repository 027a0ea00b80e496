package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

const (
	recordsKept decide.EventReason = "DiskRecordsKept"
	// The pause between attempts doubles. It grows longest for what only an admin can mend.
	firstDeliveryPause = 2 * time.Second
	longestOutagePause = 30 * time.Second
	longestRefusalWait = 10 * time.Minute
	deliveryTimeout    = time.Minute
)

// deliver sends the ledger's DiskRecords to the API server. Nothing waits for it.
func (a *agent) deliver(ctx context.Context) {
	var told string
	for pause := firstDeliveryPause; ctx.Err() == nil; {
		limited, cancel := context.WithTimeout(ctx, deliveryTimeout)
		err := a.reconciler.Deliver(limited, a.cluster.records.Create)
		cancel()
		if err == nil || ctx.Err() != nil {
			told, pause = "", firstDeliveryPause
			select {
			case <-ctx.Done():
			case <-a.recordsDue:
			}
			continue
		}
		unavailable, longest := errors.Is(err, diskrecord.ErrUnavailable), longestOutagePause
		if unavailable {
			longest = longestRefusalWait
		}
		if err.Error() != told {
			told = err.Error()
			message := fmt.Sprintf("DiskRecords are kept in %s until they can be stored: %v.", a.StateDir, err)
			a.Log.Warn(message)
			if unavailable {
				a.nodeEvent(recordsKept, message)
			}
		}
		kube.Sleep(ctx, min(pause, longest))
		pause = min(2*pause, longest)
	}
}
