package decide

import (
	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file takes what a content check has found, or can no longer vouch for, into the record.

// noteUnreadBytes takes the proof from a clean device that was written to or away, or that was
// only sampled where its class now asks for more.
func noteUnreadBytes(s *situation) {
	r, now := &s.Record, s.Volume.Written
	if presenceOf(s).absent() && r.Usage.Clean() && !r.Identity.IsFilesystem() {
		r.Written.Left = true
	}
	if !s.here() || !r.Usage.Clean() || s.Class == nil {
		return
	}
	if r.Written == (discovery.Written{}) {
		r.Written = now
	}
	classSamples := s.Class.Samples(s.Volume.InstanceStore)
	// An encrypted volume reads as noise. It is clean because its key is new.
	sampleTooLittle := r.OnlySampled() && !s.encrypted() && !classSamples
	mayBeSwapped := r.Identity.Weak() && r.Written.Boot != now.Boot && !classSamples
	if now.MovedSince(r.Written) || sampleTooLittle || mayBeSwapped {
		s.note(usage.Unwatched)
	}
}

func noteContent(s *situation) {
	c := &s.Content
	if !c.Done || s.Volume.Written.MovedSince(c.Written) {
		return
	}
	depth, wanted := checkOf(s).depth()
	mustBeFresh := c.Depth == cleaner.Sample || depth == cleaner.Sample
	switch {
	case !wanted:
	case mustBeFresh && !c.Fresh:
	case !c.Clean:
		noteFinding(s)
	case depth == cleaner.Sample:
		noteClean(s, usage.Sampled)
	case c.Depth == cleaner.Whole:
		noteClean(s, usage.ReadInFull)
	}
}

func noteFinding(s *situation) {
	s.checked = s.Content.Fresh
	if s.Content.Prepared {
		s.note(usage.Exposed) // it is a disk of one of the node's layouts, under new identifiers
	}
	s.Record = s.Record.Finding(s.Content.Found)
}

func noteClean(s *situation, how usage.Event) {
	r, adopted := &s.Record, s.adoption != ""
	// Upstream leaves a top directory as its tenant did.
	noteRoot(r, s.Content.Root, !adopted || r.Erased)
	// An empty directory does not show whether the other provisioner's tenants have had it.
	if adopted && r.Identity.IsFilesystem() {
		r.HeldData = true
	}
	s.checked = s.Content.Fresh
	if r.Usage.Is(usage.Unconfirmed) {
		s.note(how)
		r.Written = s.Content.Written
	}
}

// noteRoot records the top directory, for the next wipe to restore. Unless it is known to
// be the admin's, that leaves out extended attributes, which may be an earlier tenant's
// data, and an fscrypt policy, whose key may have left with that tenant.
func noteRoot(r *ledger.Record, root cleaner.RootState, admins bool) {
	if !admins {
		root.Xattrs = r.Root.Xattrs
	}
	if admins || !root.Encrypted {
		r.Root = root
	}
}

func noteAcceptedRoot(s *situation) {
	if s.Content.Done && s.Content.Fresh && checkOf(s).acceptedRootUnread() {
		noteRoot(&s.Record, s.Content.Root, false)
		s.checked = true
	}
}
