// Shunt from Go: an agent squares numbers into a bounded mchain, which main reads in batches.
//
// Install Shunt where pkg-config finds it (docs/installing.md), then: go run .
package main

/*
#cgo pkg-config: shunt
#include <shunt.h>
#include <stdlib.h>

shunt_status onMessage(uintptr_t handle, void *payload);
void releaseHandler(uintptr_t handle);

// A cgo.Handle is an integer, and only C may pass one off as a pointer.
static shunt_status on_message(void *user, const void *payload, shunt_message *message) {
    return onMessage((uintptr_t)user, (void *)payload);
}

static void release_handler(void *user) { releaseHandler((uintptr_t)user); }

static shunt_status subscribe(shunt_agent *agent, const shunt_type *type, uintptr_t handle) {
    shunt_subscription subscription = {
        .type = type, .handler = on_message, .user = (void *)handle, .destroy = release_handler};
    return shunt_agent_subscribe(agent, &subscription);
}
*/
import "C"

import (
	"fmt"
	"log"
	"runtime"
	"runtime/cgo"
	"time"
	"unsafe"
)

const (
	count      = 1000
	numberSize = C.sizeof_int64_t
)

type handler func(payload unsafe.Pointer) C.shunt_status

//export onMessage
func onMessage(handle C.uintptr_t, payload unsafe.Pointer) C.shunt_status {
	return cgo.Handle(handle).Value().(handler)(payload)
}

//export releaseHandler
func releaseHandler(handle C.uintptr_t) {
	cgo.Handle(handle).Delete()
}

func check(status C.shunt_status) {
	if status != C.SHUNT_OK {
		var text [256]C.char
		C.shunt_last_error(&text[0], C.size_t(len(text)))
		log.Fatalf("%s: %s", C.GoString(C.shunt_strerror(status)), C.GoString(&text[0]))
	}
}

func send(to *C.shunt_mbox, number *C.shunt_type, value int64) C.shunt_status {
	return C.shunt_send(to, number, unsafe.Pointer(&value), numberSize)
}

// newChain makes an mchain whose senders wait while it is full.
func newChain(env *C.shunt_env, capacity C.size_t) (chain *C.shunt_mchain) {
	// What cgo hands to C may not point to Go memory, so the limit is on the C heap.
	limit := (*C.shunt_limit)(C.calloc(1, C.sizeof_shunt_limit))
	defer C.free(unsafe.Pointer(limit))
	limit.capacity, limit.wait_ns = capacity, C.uint64_t(time.Minute)
	check(C.shunt_mchain_create(env, &C.shunt_mchain_options{limit: limit}, &chain))
	return chain
}

// startAgent registers an agent with one handler.
func startAgent(env *C.shunt_env, message *C.shunt_type, handle handler) (agent *C.shunt_agent) {
	var coop *C.shunt_coop
	check(C.shunt_coop_create(env, nil, &coop))
	defer C.shunt_coop_release(coop)
	check(C.shunt_agent_create(coop, nil, &agent))
	check(C.subscribe(agent, message, C.uintptr_t(cgo.NewHandle(handle))))
	check(C.shunt_coop_register(coop))
	return agent
}

func main() {
	// The text of an error belongs to a thread, so check must run on the one that made the call.
	runtime.LockOSThread()

	var number *C.shunt_type
	name := C.CString("example.number")
	defer C.free(unsafe.Pointer(name))
	check(C.shunt_type_register(name, numberSize, numberSize, C.SHUNT_TYPE_RELOCATABLE, nil, &number))

	var env *C.shunt_env
	check(C.shunt_env_create(nil, &env))
	defer C.shunt_env_release(env)
	squares := newChain(env, 64)
	defer C.shunt_mchain_release(squares)
	squarer := startAgent(env, number, func(payload unsafe.Pointer) C.shunt_status {
		value := *(*int64)(payload)
		return send(C.shunt_mchain_mbox(squares), number, value*value)
	})
	defer C.shunt_agent_release(squarer)

	for value := int64(1); value <= count; value++ {
		check(send(C.shunt_agent_mbox(squarer), number, value))
	}

	// A call into C costs more than a message does, so each takes as many as are waiting.
	var batch [32]int64
	var received, sum int64
	for received < count {
		var taken C.size_t
		check(C.shunt_mchain_receive_batch(squares, number, unsafe.Pointer(&batch), numberSize, C.size_t(len(batch)),
			C.uint64_t(time.Minute), &taken, nil))
		for _, square := range batch[:taken] {
			sum += square
		}
		received += int64(taken)
	}
	fmt.Printf("received=%d sum=%d\n", received, sum)
}
