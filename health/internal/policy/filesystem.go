package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// FilesystemScope begins the scope of the filesystems on one volume.
const FilesystemScope = "filesystem:"

// OfFilesystem reports whether a scope is that of a volume's filesystems, and so says
// nothing of the disk itself.
func OfFilesystem(scope string) bool { return strings.HasPrefix(scope, FilesystemScope) }

// troubles is in falling order of gravity.
var troubles = []struct {
	trouble fact.Trouble
	code    ReasonCode
	text    string
}{
	{fact.Shutdown, ReasonFilesystemShutdown, "the filesystem has shut down; unmount and repair it"},
	{fact.ReadOnly, ReasonFilesystemReadOnly, "the filesystem has gone read-only; unmount and repair it"},
	{fact.Corrupt, ReasonFilesystemErrors, "the filesystem has found corruption; unmount and repair it"},
}

// errorCounts words the count of each type of filesystem that keeps one.
var errorCounts = map[string]struct{ risen, found string }{
	"ext4":  {"ext4's error count has risen above %d; unmount it and run fsck", "ext4 has recorded %d errors since its last fsck"},
	"btrfs": {"btrfs's count of corrupt blocks has risen above %d; scrub it, and reset its device stats", "btrfs has recorded %d corrupt blocks since its device stats were reset"},
}

func (j *judgement) judgeFilesystems(f Facts) {
	for _, fs := range f.Filesystems {
		j.judgeTroubles(f.Scope, fs)
		if _, counts := errorCounts[fs.Type]; counts {
			j.judgeErrorCount(f.Scope, fs)
		}
	}
	// A tenant's partitions and maps come and go, and their names are reused.
	if f.mounted() {
		maps.DeleteFunc(j.past.Baselines, func(counter string, _ Baseline) bool {
			above, ok := strings.CutPrefix(counter, f.Scope+"/")
			return ok && !slices.ContainsFunc(f.Filesystems, func(fs fact.Filesystem) bool { return fs.Above == above })
		})
	}
}

// awaitsMount holds for a fault that stands while nothing is mounted, since only a mount shows
// a repair. A tenant's own partition or map may be gone for good, so its fault ends in time.
func (j *judgement) awaitsMount(f Facts, old Fault) bool {
	if !OfFilesystem(old.Scope) || old.Evidence != Current || f.mounted() {
		return false
	}
	return old.Subject == "" || j.now.Sub(old.Seen) < j.cfg.QuietPeriod
}

// judgeTroubles holds what the kernel has logged against a filesystem for as long as
// that mount lasts, since the log is soon overwritten and nothing else may show it.
func (j *judgement) judgeTroubles(scope string, fs fact.Filesystem) {
	for _, t := range troubles {
		loggedEarlier := func(old Fault) bool { return old.Scope == scope && old.Code == t.code && old.Mount == fs.Mount }
		if fs.Logged&t.trouble != 0 || fs.Mounted() && slices.ContainsFunc(j.past.Faults, loggedEarlier) {
			j.findOn(scope, fs, Reason{t.code, Failed, t.text}, fs.Mount)
		} else if fs.Shown&t.trouble != 0 {
			j.findOn(scope, fs, Reason{t.code, Failed, t.text}, "")
		}
	}
}

func (j *judgement) judgeErrorCount(scope string, fs fact.Filesystem) {
	counter, texts := errorCounter(scope, fs), errorCounts[fs.Type]
	base, seen := j.past.Baselines[counter]
	if !seen || fs.Errors < base.Value {
		base = Baseline{Value: fs.Errors, Since: Stamp(j.now)}
		j.past.setBaseline(counter, base)
	}
	if fs.Errors > base.Value {
		j.findOn(scope, fs, Reason{ReasonFilesystemErrors, Failed, fmt.Sprintf(texts.risen, base.Value)}, "")
	} else if fs.Errors > 0 {
		j.findOn(scope, fs, Reason{ReasonFilesystemErrors, Degraded, fmt.Sprintf(texts.found, fs.Errors)}, "")
	}
}

func errorCounter(scope string, fs fact.Filesystem) string {
	if fs.Above == "" {
		return scope
	}
	return scope + "/" + fs.Above
}

func (j *judgement) findOn(scope string, fs fact.Filesystem, r Reason, mount string) {
	if fs.Above != "" {
		r.Text = fs.Above + ": " + r.Text
	}
	if fs.Shared && r.State == Failed {
		r.State, r.Text = Degraded, r.Text+" (it lies on other volumes too, and one of those may be to blame)"
	}
	j.add(Fault{Reason: r, Evidence: Current, Scope: scope, Subject: fs.Above, Mount: mount})
}

// forgetTenant drops all that is known of the filesystems of a tenant who has left.
func (p *Past) forgetTenant(scope string) {
	p.Faults = slices.DeleteFunc(p.Faults, func(f Fault) bool { return f.Scope == scope })
	maps.DeleteFunc(p.Baselines, func(counter string, _ Baseline) bool {
		return counter == scope || strings.HasPrefix(counter, scope+"/")
	})
}
