package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file has the condition of each row that orders a wipe, and so is promise 2 in code.
// The comments name the terms that permit a wipe. Every other term can only hold one back.

// releaseOrdersWipe repeats what the rows before its own have ruled out, so that it can be read alone.
func releaseOrdersWipe(s *situation) bool {
	givenUp := s.released() && s.policyDeletes()
	return givenUp && !s.releasedInDoubt() && !isDelayed(s)
}

// approves holds for an approval that names this very PV by its UID, and can apply.
func approves(s *situation, a marks.Approval) bool {
	return s.namesUID(a) && refusalOf(s, a).Ruling == approval.Applies
}

func approved(a marks.Approval) func(*situation) bool {
	return func(s *situation) bool { return approves(s, a) }
}

// existingDataToWipe takes a class that says Wipe, and a volume that no claim could ever bind.
func existingDataToWipe(s *situation) bool {
	foundData := s.Record.Usage.NeverOffered() && s.Record.Usage.Is(usage.Used)
	if !foundData || s.existingData() != config.Wipe {
		return false
	}
	leftAlone := s.failed() || s.cordoned()
	return !leftAlone && s.intent == nil && s.obstacle() == ""
}

// leftoverToWipe holds for a disk of a broken stripe, whose PV left with a wipe owed: one of
// these rows had ordered it, or its release was about to. That debt starts only in warrant.go.
func leftoverToWipe(s *situation) bool {
	unused := s.binding == marks.Unbound && s.intent == nil
	held := s.obstacle() != "" || s.cordoned() || s.inDoubt()
	return rules.InheritsWipe(s.Record) && unused && !held
}

// isCondemned takes a clean volume, so a verdict destroys nobody's data.
func isCondemned(s *situation) bool {
	left, ok := retireIn(s)
	return ok && left <= 0 && s.obstacle() == ""
}

// retireIn is how long a failed disk has until it is retired unasked; ok is
// false if it never will be.
func retireIn(s *situation) (left time.Duration, ok bool) {
	doomed := s.failed() && s.Verdict.Condemned && s.RetireAfter > 0
	unused := s.Record.Usage.Clean() && s.intent == nil && !s.retired()
	if !doomed || !unused {
		return 0, false
	}
	return s.Verdict.Since.Add(s.RetireAfter).Sub(s.Now), true
}

// burnInDue takes a class that says BurnIn. The cleaner then reads every byte, and writes
// only if all are blank: see expectBlank in its burnin.go.
func burnInDue(s *situation) bool {
	mayBeBlank := s.Record.Usage.Is(usage.Unconfirmed, usage.Clean)
	if !s.Record.BurnIn.Owed || !mayBeBlank {
		return false
	}
	return s.intent == nil && !heldAnyway(s) && s.obstacle() == ""
}
