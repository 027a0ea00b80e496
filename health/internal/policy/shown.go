package policy

import (
	"strings"
	"time"
)

// Prediction gives the time of a disk's oldest prediction, and whether it also
// has a failure that no cap applies to.
func Prediction(faults []Fault) (since time.Time, certain bool) {
	for _, f := range faults {
		certain = certain || f.Evidence == Hard
		if f.Evidence == Predicted && (since.IsZero() || f.Since.Before(since)) {
			since = f.Since
		}
	}
	return since, certain
}

// Shown gives those of a disk's faults that are about one target, as its
// volumes see them. admitted is when the cap let predictions fail the disk;
// until then they are warnings.
func Shown(f Facts, faults []Fault, admitted time.Time) []Fault {
	_, certain := Prediction(faults)
	var own, members []Fault
	broken := map[string]bool{}
	for _, fault := range faults {
		if !f.owns(fault) {
			continue
		}
		fault.Seen = time.Time{}
		switch {
		case fault.Evidence != Predicted:
		case !certain && admitted.IsZero():
			fault.State, fault.Text = Degraded, fault.Text+" (not failed: health.maxPredictedPercent of this node's disks already are)"
		case fault.Since.Before(admitted):
			fault.Since = admitted
		}
		if !strings.HasPrefix(fault.Scope, MemberScope) {
			own = append(own, fault)
			continue
		}
		members = append(members, fault)
		if Disables(fault) {
			broken[fault.Scope] = true
		}
	}
	if f.SMART != nil && len(broken) <= f.SMART.Redundancy {
		demote(members, "the RAID volume does without it")
	}
	return append(own, members...)
}
