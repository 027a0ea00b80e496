package agent

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

const (
	stateNotDurable decide.EventReason = "StateDirectoryNotDurable"
	// slowWipe is where a wipe stops being a quick reset.
	slowWipe = 30 * time.Minute
)

// warnAboutSetUp tells, once, of what works but may surprise.
func (a *agent) warnAboutSetUp() {
	if inventory, err := a.host.Inventory(); err == nil {
		if why := whyNotDurable(inventory.MountHolding(a.host.State)); why != "" {
			message := fmt.Sprintf("The state directory %s %s, so the agent may forget which disks were used; mount a hostPath on a disk there.", a.StateDir, why)
			a.Log.Warn(message)
			a.nodeEvent(stateNotDurable, message)
		}
	}
	if a.config.Load().UseJobForCleaning && a.JobImage == "" {
		a.Log.Warn("useJobForCleaning is set but JOB_CONTAINER_IMAGE is not, so no device can be wiped; set it to the agent's image")
	}
}

// warner tells once of each surprise in what the scans find.
type warner struct {
	told map[string]bool
	// last is the view whose entries were last looked through.
	last *nodeview.View
}

func (w *warner) news(view *nodeview.View, inventory *discovery.Inventory) []string {
	warnings := directoryWarnings(view, inventory)
	usable := func(v *nodeview.View) (n int) {
		for _, place := range v.Places {
			if place.Usable() {
				n++
			}
		}
		return n
	}
	if w.last == nil || w.last.Config != view.Config || usable(w.last) < usable(view) {
		warnings = append(warnings, classWarnings(view)...)
	}
	if !inventory.SeesPods() && slices.ContainsFunc(slices.Collect(maps.Values(view.Places)), func(p nodeview.Place) bool { return p.Class != nil && p.Volume.Mount != nil }) {
		warnings = append(warnings, "the agent cannot see kubelet's pod mounts, so a mounted directory that a pod still has may be wiped; "+
			"mount kubelet's pods directory into the agent's pod, read-only and with HostToContainer propagation, as the chart does")
	}
	w.last = view
	if w.told == nil {
		w.told = map[string]bool{}
	}
	return slices.DeleteFunc(warnings, func(text string) bool {
		told := w.told[text]
		w.told[text] = true
		return told
	})
}

// directoryWarnings finds the classes whose directory is itself the disk.
func directoryWarnings(view *nodeview.View, inventory *discovery.Inventory) (warnings []string) {
	hasVolumes := map[string]bool{}
	for path, place := range view.Places {
		if place.Usable() {
			hasVolumes[filepath.Dir(string(path))] = true
		}
	}
	for _, class := range view.Config.SortedClasses() {
		m := inventory.MountHolding(class.MountDir)
		isDiskMount := m.Point == class.MountDir && m.Root == "/" && strings.HasPrefix(m.Source, "/dev/")
		if isDiskMount && !hasVolumes[class.HostDir] && len(class.Devices) == 0 {
			warnings = append(warnings, fmt.Sprintf("class %s: hostDir %s is itself the mount point of %s, and only what is below it becomes a PV; "+
				"mount the disk at a directory in it, or make hostDir its parent", class.Name, class.HostDir, discovery.Printable(m.Source)))
		}
	}
	return warnings
}

func whyNotDurable(holder discovery.Mount) string {
	switch {
	case strings.Contains(holder.Root, "kubernetes.io~empty-dir"):
		return "is an emptyDir, and ends with the pod"
	case holder.Type == "overlay" && holder.Point == "/":
		return "is part of the container, and ends with it"
	case holder.Type == "tmpfs" || holder.Type == "ramfs":
		return "is in memory, and ends with the pod or the next boot"
	default:
		return ""
	}
}

// classWarnings gives one warning of each kind for a class.
func classWarnings(view *nodeview.View) []string {
	type topic struct {
		class *config.Class
		kind  string
	}
	var warnings []string
	told := map[topic]bool{}
	for _, path := range slices.Sorted(maps.Keys(view.Places)) {
		class, volume := view.Places[path].Class, view.Places[path].Volume
		if class == nil || view.Places[path].Refusal != nil {
			continue
		}
		warn := func(when bool, kind, text string) {
			if when && !told[topic{class, kind}] {
				told[topic{class, kind}] = true
				warnings = append(warnings, fmt.Sprintf("class %s: %s %s", class.Name, path, text))
			}
		}
		if l := view.Places[path].Prepared.Status; l != nil {
			warn(l.Shape != class.Prepare.Shape, "outdated", fmt.Sprintf(
				"was prepared as %s, but the class now says %s; nothing is changed until its disks hold no data and their PVs are deleted", l.Shape, class.Prepare.Shape))
		}
		warn(volume.ByKernelName && view.Hardware.LastingName(volume.Device) == "", "moving",
			"is linked through a kernel name, and udev has no name for its device that survives a reboot; give the disk a serial number")
		if class.Prepare.Encrypt {
			continue // its wipe takes seconds, whatever the size
		}
		settings, command := class.Cleaning()
		if volume.Mount != nil {
			warn(filepath.Base(class.Command()[0]) != "quick_reset.sh", "cleaner", "is a mounted directory, which is emptied; blockCleanerCommand applies to devices only")
		} else if estimate := cleaner.Estimate(volume, settings); command == nil && class.Wipe.Method == "" && filepath.Base(class.Command()[0]) == "quick_reset.sh" {
			warn(estimate > slowWipe, "slow", fmt.Sprintf(
				"takes about %s to wipe and read back, where upstream's quick reset took seconds and left the data; to keep that, set wipe.method: Signatures",
				estimate.Round(time.Minute)))
		}
	}
	return warnings
}
