package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// ReadAttempts is how many times in a row a read must fail to count.
const ReadAttempts = 3

func (j *judgement) judgeReads(f Facts) {
	var failed *fact.ReadError
	switch {
	case f.Hung:
		j.find(f.Scope, "", ReasonHung, Failed, Transient, fmt.Sprintf("a probe got no answer within %s", j.cfg.Timeout))
	case !errors.As(f.ReadErr, &failed):
		if f.ReadErr != nil {
			j.note(ReasonProbeError, Unknown, f.ReadErr.Error())
		}
	case failed.Medium && f.SMART != nil:
		j.find("", "", ReasonMediumError, Failed, Hard, fmt.Sprintf("the medium is unreadable at or after byte %d", failed.Start))
	default:
		j.find(f.Scope, "", ReasonReadFailed, Failed, Transient, fmt.Sprintf("%v, %d times in a row", failed, ReadAttempts))
	}
	if f.Status.Suspended && !f.Hung {
		j.note(ReasonProbeError, Unknown, "the dm device is suspended, and was not read")
	}
	if f.Stalled {
		j.find(f.Scope, "", ReasonStalled, Degraded, Transient, fmt.Sprintf("requests were in flight for over %s, and none but the probe's completed", j.cfg.Timeout))
	}
}

func (j *judgement) judgeLinks(f Facts) {
	// A controller that is being removed is ignored here. Once it has gone it counts as a
	// lost path, and that fault ends as soon as it is back.
	links := slices.DeleteFunc(slices.Clone(f.Status.Links), func(l fact.Link) bool { return strings.HasPrefix(l.State, "deleting") })
	switch down := slices.IndexFunc(links, func(l fact.Link) bool { return !l.Up() }); {
	case down < 0:
	case !slices.ContainsFunc(links, func(l fact.Link) bool { return !l.Dead() }):
		j.find(f.Scope, "", ReasonOffline, Failed, Transient, fmt.Sprintf("the kernel has set the device %s", links[0].State))
	case slices.ContainsFunc(links, fact.Link.Up):
		j.find(f.Scope, "", ReasonPathLost, Degraded, Transient, fmt.Sprintf("controller %s, one of %d, is %s", links[down].Controller, len(links), links[down].State))
	}
}

const pathsCounter = "paths"

func (j *judgement) judgeLayer(f Facts) {
	if paths := f.Status.Paths; paths > 0 {
		if most := j.past.Baselines[pathsCounter].Value; paths > most {
			j.past.setBaseline(pathsCounter, Baseline{Value: paths, Since: Stamp(j.now)})
		} else if paths < most {
			j.find(f.Scope, "", ReasonPathLost, Degraded, Current, fmt.Sprintf("%d of %d paths are left", paths, most))
		}
	}
	// A member that is gone fails the map at once, as the read probe could take days to
	// reach the part that was on it.
	if gone := f.Status.Gone; len(gone) > 0 {
		j.find(f.Scope, "", ReasonMemberGone, Failed, Current, fmt.Sprintf("it is built on %s, which is gone", strings.Join(gone, " and ")))
	}
	// Whether a raid10 survives a second loss depends on its layout, so there
	// the kernel's word and the read probe decide.
	switch a := f.Status.Array; {
	case a.State == "broken", a.State == "inactive":
		j.find(f.Scope, "", ReasonArrayFailed, Failed, Transient, fmt.Sprintf("the %s array is %s", a.Level, a.State))
	case a.Lacking > a.Tolerance() && a.Level != "raid10":
		j.find(f.Scope, "", ReasonArrayFailed, Failed, Transient, fmt.Sprintf("the %s array lacks %d of %d members", a.Level, a.Lacking, a.Disks))
	case a.Lacking > 0:
		j.find(f.Scope, "", ReasonArrayDegraded, Degraded, Current, fmt.Sprintf("the %s array lacks %d of %d members", a.Level, a.Lacking, a.Disks))
	}
}

func (j *judgement) judgeKernel(f Facts) {
	news, limit := f.Kernel, j.cfg.Thresholds.IOErrors
	if news.Medium {
		j.find("", "", ReasonMediumError, Failed, Hard, fmt.Sprintf("the kernel logged a medium error at sector %d", news.MediumSector))
	}
	if news.IOError && limit > 0 && news.Recent >= limit {
		j.find(f.Scope, "", ReasonIOErrors, Failed, Transient,
			fmt.Sprintf("the kernel logged %d or more IO errors within %s, one at sector %d", limit, j.cfg.QuietPeriod, news.IOSector))
	} else if news.IOError {
		j.find(f.Scope, "", ReasonIOErrors, Degraded, Transient, fmt.Sprintf("the kernel logged an IO error at sector %d", news.IOSector))
	}
	if news.Timeout {
		j.find(f.Scope, "", ReasonTimeouts, Degraded, Transient, "a command timed out in the kernel")
	}
}
