package pvcache

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func newCache() *Cache {
	return New(Options{
		Now: time.Now, Changed: func(Known, bool) {},
		Identify: func(*corev1.PersistentVolume) discovery.Identity { return discovery.Identity{} },
	})
}

func version(v string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", UID: "uid", ResourceVersion: v, Labels: map[string]string{marks.LabelNode: "node"}}}
	pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/a"}
	return pv
}

func answer(pv *corev1.PersistentVolume, meanwhile func()) func() (*corev1.PersistentVolume, error) {
	return func() (*corev1.PersistentVolume, error) { meanwhile(); return pv, nil }
}

func TestWhatIsKeptOfVersion50(t *testing.T) {
	nothing := func() {}
	for name, c := range map[string]struct {
		happens func(*Cache)
		want    string
		unsure  bool
	}{
		"a lagging watch does not go back": {func(c *Cache) { c.Watched(version("20")) }, "50", false},
		"a live read goes back":            {func(c *Cache) { _, _ = c.Ask("pv", answer(version("20"), nothing)) }, "20", false},
		"a fresh list goes back":           {func(c *Cache) { c.Listed([]*corev1.PersistentVolume{version("20")}) }, "20", false},
		"a list that lacks it is in doubt": {func(c *Cache) { c.Listed(nil) }, "50", true},
		"so is a watch that loses it":      {func(c *Cache) { c.Unwatched(version("50")) }, "50", true},
		"an event overtakes a live read": {func(c *Cache) {
			_, _ = c.Ask("pv", answer(version("60"), func() { c.Watched(version("70")) }))
		}, "70", false},
		"its end overtakes a live read": {func(c *Cache) {
			_, _ = c.Ask("pv", answer(version("60"), func() { c.Unwatched(version("70")) }))
		}, "60", true},
		"a lagging watch does not bring it back": {func(c *Cache) { _, _ = c.Ask("pv", answer(nil, nothing)); c.Watched(version("60")) }, "", false},
		"a restore does": {func(c *Cache) {
			c.Drop(version("50"))
			c.Listed([]*corev1.PersistentVolume{version("20")})
			c.Watched(version("21"))
		}, "21", false},
	} {
		t.Run(name, func(t *testing.T) {
			cache := newCache()
			cache.Watched(version("50"))
			c.happens(cache)
			var got string
			known, ok := cache.Get("pv")
			if ok {
				got = known.PV.ResourceVersion
			}
			if got != c.want || known.Unsure != c.unsure || (len(cache.At("/mnt/a")) == 1) != ok {
				t.Errorf("it has version %q, unsure %t; want %q, %t", got, known.Unsure, c.want, c.unsure)
			}
		})
	}
}

func TestRunIsBrokenByAClaimAndByANewList(t *testing.T) {
	c := newCache()
	want := func(from, to string) {
		t.Helper()
		if got := c.runs["uid"]; got != (run{from, to}) {
			t.Errorf("the run is %+v, want from %q to %q", got, from, to)
		}
	}
	c.WroteUnwatched("uid", "1", "2")
	c.WroteUnwatched("uid", "2", "3")
	c.Watched(version("4"))
	want("1", "4")
	claimed := version("5")
	claimed.Spec.ClaimRef = &corev1.ObjectReference{UID: "claim"}
	c.Watched(claimed)
	c.Watched(version("6"))
	want("6", "6")
	c.Listed([]*corev1.PersistentVolume{version("9")})
	want("9", "9")
}
