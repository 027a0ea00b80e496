package agent

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestManyNewDoorsShareAScanAndAnEventDoesNotWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took, period = 100 * time.Millisecond, 10 * time.Second
		a := &agent{rescan: newSignal(), rescanAtLeisure: newSignal()}
		scansInAMinute := func(asked ...signal) (scans int) {
			for began := time.Now(); time.Since(began) < time.Minute; scans++ {
				for _, s := range asked {
					s.raise()
				}
				a.awaitScan(t.Context(), took, period)
			}
			return scans
		}
		idle, doors, events := scansInAMinute(), scansInAMinute(a.rescanAtLeisure), scansInAMinute(a.rescanAtLeisure, a.rescan)
		if idle != 6 || doors != 28 || events != 300 {
			t.Errorf("there are %d scans when idle, %d for new doors and %d for events", idle, doors, events)
		}
	})
}
