package forecast

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

// Finding says what the agent would make of one device or entry. Its JSON form
// is public.
type Finding struct {
	// Name is a device's kernel name, or an entry's path on the node.
	Name      string              `json:"name"`
	Model     string              `json:"model,omitempty"`
	Serial    string              `json:"serial,omitempty"`
	Size      int64               `json:"size"`
	Transport discovery.Transport `json:"transport,omitempty"`
	Identity  discovery.Identity  `json:"identity,omitzero"`
	// Class is the class that takes it; Reasons says why none does, or why its
	// PV would be tainted.
	Class   string   `json:"class,omitempty"`
	Reasons []string `json:"reasons,omitempty"`
	// Prepare says what its class builds from it, or has built.
	Prepare string `json:"prepare,omitempty"`
}

// Survey is everything on the node that could become a PV.
type Survey struct {
	Devices  []Finding `json:"devices"`
	Entries  []Finding `json:"entries"`
	Warnings []string  `json:"warnings,omitempty"`
}

// SurveyOf says what the agent would make of each device and entry of a scan.
func SurveyOf(view *nodeview.View, snapshot discovery.Snapshot) Survey {
	survey := Survey{Devices: []Finding{}, Entries: []Finding{}}
	for _, c := range snapshot.Inventory.Candidates() {
		survey.Devices = append(survey.Devices, surveyDevice(view, snapshot.Inventory, c))
	}
	for _, path := range slices.Sorted(maps.Keys(view.Places)) {
		survey.Entries = append(survey.Entries, surveyEntry(view, path))
	}
	foretellLayouts(view, snapshot, survey)
	return survey
}

// foretellLayouts takes every disk that a class would prepare for a clean one.
func foretellLayouts(view *nodeview.View, snapshot discovery.Snapshot, survey Survey) {
	selected := nodeview.New(view.Config, WithSelected(view, snapshot), view.Hardware, view.ScannedAt)
	disks := map[string]int{}
	for _, place := range selected.Places {
		if place.Raw() && place.Refusal == nil {
			disks[place.Class.Name]++
		}
	}
	for _, findings := range [][]Finding{survey.Devices, survey.Entries} {
		for i := range findings {
			f := &findings[i]
			path, found := selected.EntryFor(f.Identity)
			switch l, place := view.LayoutOn(f.Identity), selected.Places[path]; {
			case l != nil && !layout.NamesVolume(filepath.Base(f.Name)):
				f.Class, f.Reasons, f.Prepare = l.Class, nil, "is part of "+l.Describe(len(l.Members))
			case !found || !place.Raw() || !place.Volume.Identity.Matches(f.Identity):
			case place.Refusal != nil:
				f.Class, f.Reasons = "", []string{place.Refusal.Error()}
			default:
				f.Prepare = "if clean, becomes " + place.Class.Prepare.Describe(disks[place.Class.Name])
			}
		}
	}
}

func findingOf(name string, v discovery.Volume) Finding {
	f := Finding{Name: discovery.Printable(name), Size: v.Size, Identity: v.Identity}
	disks := v.Disks()
	if len(disks) > 0 {
		f.Model, f.Serial, f.Transport = disks[0].Disk.Model, disks[0].Disk.Serial, disks[0].Transport
	}
	return f
}

func surveyDevice(view *nodeview.View, inventory *discovery.Inventory, c discovery.Candidate) Finding {
	f := findingOf(c.Device.Name, inventory.DeviceVolume(c.Device))
	if path, ok := view.EntryFor(f.Identity); ok {
		place := view.Places[path]
		if place.Volume.Identity.Matches(f.Identity) {
			f.Class = place.Class.Name
		} else {
			f.Reasons = []string{"it overlaps the entry " + discovery.Printable(string(path))}
		}
		return f
	}
	f.Reasons = slices.Clone(c.Unfit)
	class := view.Config.ClassSelecting(c)
	if class != nil {
		if len(f.Reasons) == 0 {
			f.Class = class.Name
		}
		return f
	}
	rejections := len(f.Reasons)
	for _, class := range view.Config.SortedClasses() {
		if len(class.Devices) > 0 && !class.Applies() {
			f.Reasons = append(f.Reasons, "class "+class.Name+": its nodeSelector does not match this node")
			continue
		}
		for _, selector := range class.Devices {
			for _, reason := range selector.Rejects(c) {
				f.Reasons = append(f.Reasons, "class "+class.Name+": "+reason)
			}
		}
	}
	if len(f.Reasons) == rejections {
		f.Reasons = append(f.Reasons, "no entry leads to it, and no class has device selectors")
	}
	return f
}

func surveyEntry(view *nodeview.View, path marks.Path) Finding {
	place := view.Places[path]
	f := findingOf(string(path), place.Volume)
	err := place.Refusal
	if place.Class == nil {
		err = errors.New("no class's namePattern, nodeSelector or selectors admit it")
	} else if err == nil {
		entries := view.Contenders(path, func(marks.Path) bool { return true }, func(discovery.Identity) bool { return false })
		better := decide.BestEntry(entries).Path
		if better != path {
			err = fmt.Errorf("it overlaps the entry %s, and only one of them gets a PV", discovery.Printable(string(better)))
		}
	}
	if err != nil {
		f.Reasons = append(f.Reasons, err.Error())
	} else {
		f.Class = place.Class.Name
	}
	if err := place.Volume.Unwritable(); err != nil {
		f.Reasons = append(f.Reasons, err.Error())
	}
	for _, holder := range place.Volume.Holders {
		f.Reasons = append(f.Reasons, "in use: "+holder.String())
	}
	return f
}

// WithSelected adds an entry for each device that the linker would link.
func WithSelected(view *nodeview.View, snapshot discovery.Snapshot) map[string]discovery.Listing {
	listings := maps.Clone(snapshot.Listings)
	for _, class := range view.Config.Classes {
		if len(class.Devices) > 0 { // the agent would make its directory
			listings[class.MountDir] = discovery.Listing{Entries: slices.Clone(listings[class.MountDir].Entries)}
		}
	}
	for _, c := range snapshot.Inventory.Candidates() {
		class := view.Config.ClassSelecting(c)
		_, reached := view.EntryFor(c.Device.Identity())
		taken := reached || view.LayoutOn(c.Device.Identity()) != nil
		if class != nil && !taken && len(c.Unfit) == 0 {
			entry := discovery.Entry{Name: c.LinkName(), Link: discovery.Link{Target: c.Device.Node}, Volume: snapshot.Inventory.DeviceVolume(c.Device)}
			listings[class.MountDir] = discovery.Listing{Entries: append(listings[class.MountDir].Entries, entry)}
		}
	}
	return listings
}
