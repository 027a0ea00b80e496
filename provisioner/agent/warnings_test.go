package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
)

func TestAStateDirectoryThatEndsWithThePodIsToldOf(t *testing.T) {
	for want, holder := range map[string]discovery.Mount{
		"container": {Point: "/", Type: "overlay"},
		"":          {Point: "/host", Type: "ext4", Root: "/var/lib/diskwarden"},
		"emptyDir":  {Point: "/empty", Type: "ext4", Root: "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/state"},
		"memory":    {Point: "/host/run", Type: "tmpfs"},
	} {
		if got := whyNotDurable(holder); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s gave %q, want %q", holder.Point, got, want)
		}
	}
}

func TestAQuickResetThatBecomesSlowIsToldOf(t *testing.T) {
	hdd := &discovery.BlockDevice{Kind: discovery.KindDisk, Size: 18e12, Rotational: true, Transport: discovery.TransportSATA}
	listings := map[string]discovery.Listing{"/a": {Entries: []discovery.Entry{
		{Name: "hdd", Link: discovery.Link{Target: "/dev/disk/by-id/wwn-1"}, Volume: discovery.Volume{Size: hdd.Size, Device: hdd, Stack: []*discovery.BlockDevice{hdd}}},
	}}}
	for fields, want := range map[string]string{
		"":                             "takes about 55h33m0s",
		", wipe: {method: Signatures}": "",
	} {
		cfg, err := config.Parse([]config.File{{Key: "storageClassMap", Text: "a: {hostDir: /a, mountDir: /a" + fields + "}"}}, "/")
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(classWarnings(nodeview.New(cfg, listings, unreadable{}, time.Now())), "")
		if !strings.Contains(got, want) || strings.Contains(got, "wipe.method: Signatures") != (want != "") {
			t.Errorf("%q gave %q, want %q", fields, got, want)
		}
	}
}
