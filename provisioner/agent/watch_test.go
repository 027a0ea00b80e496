package agent

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

func TestABrokenWatchIsReportedBeforeTheNextList(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var calls []string
	note := func(call string) {
		if calls = append(calls, call); len(calls) == 3 {
			stop()
		}
	}
	follower[*corev1.PersistentVolume]{
		source: &cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
				return &corev1.PersistentVolumeList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, nil
			},
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				return watch.NewEmptyWatch(), nil
			},
		},
		listed: func([]*corev1.PersistentVolume) { note("listed") },
		broke:  func() { note("broke") },
	}.run(ctx)
	if want := []string{"listed", "broke", "listed"}; !slices.Equal(calls[:3], want) {
		t.Errorf("got %v, want %v", calls, want)
	}
}
