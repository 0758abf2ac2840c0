// Checks the parts of the library that the examples do not use. test_capi.py runs it.
//
//     check_api CHECK,... MODEL WIDTH HEIGHT < RGB_PIXELS

#define _POSIX_C_SOURCE 200809L

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cascado.h>

#define ASSERT_FAILS(call, status, text) \
    assert((call) == CASCADO_STATUS_##status && strstr(cascado_get_last_error(), text))

static const char *model_path;
static CascadoDetector *detector;
static CascadoImage rgb;
// The detections in `rgb` with the default options.
static CascadoDetections expected;

static CascadoDetections detect_objects(CascadoImage image, CascadoOptions options) {
    CascadoDetections list;
    assert(cascado_detect(detector, &image, &options, &list) == CASCADO_STATUS_OK);
    return list;
}

static size_t count_objects(CascadoOptions options) {
    CascadoDetections list = detect_objects(rgb, options);
    size_t count = list.count;
    cascado_free_detections(&list);
    assert(!list.items && !list.count);
    return count;
}

// Asserts that `actual` has the items of `reference`, and frees it.
static void assert_equal(CascadoDetections actual, CascadoDetections reference) {
    assert(actual.count == reference.count && actual.count > 0);
    assert(!memcmp(actual.items, reference.items, actual.count * sizeof *actual.items));
    cascado_free_detections(&actual);
}

// Returns `rgb` in `format`, or its green channel as gray. `padding` uninitialized bytes follow each
// row but the last, so valgrind reports any use of them.
static CascadoImage convert_image(uint32_t format, size_t padding) {
    size_t channel_count = format == CASCADO_GRAY ? 1 : format >= CASCADO_RGBA ? 4 : 3;
    size_t stride = rgb.width * channel_count + padding;
    bool is_reversed = format == CASCADO_BGR || format == CASCADO_BGRA;
    uint8_t *pixels = malloc(stride * rgb.height - padding);
    for (int index = 0; index < rgb.width * rgb.height; index++) {
        uint8_t *target = pixels + index / rgb.width * stride + index % rgb.width * channel_count;
        for (size_t channel = 0; channel < channel_count; channel++) {
            size_t source = channel_count == 1 ? 1 : is_reversed ? 2 - channel : channel;
            target[channel] = channel < 3 ? rgb.pixels[3 * index + source] : (uint8_t)index;
        }
    }
    return (CascadoImage){pixels, rgb.width, rgb.height, padding ? stride : 0, format};
}

static void check_formats(void) {
    CascadoImage gray = convert_image(CASCADO_GRAY, 0);
    CascadoDetections expected_in_gray = detect_objects(gray, (CascadoOptions){0});
    for (uint32_t format = CASCADO_GRAY; format <= CASCADO_BGRA; format++) {
        CascadoImage image = convert_image(format, 13);
        assert_equal(detect_objects(image, (CascadoOptions){0}),
                     format == CASCADO_GRAY ? expected_in_gray : expected);
        free((void *)image.pixels);
    }
    cascado_free_detections(&expected_in_gray);
    free((void *)gray.pixels);
}

static void check_options(void) {
    float best_score = expected.items[0].score;
    assert(count_objects((CascadoOptions){.threshold = -1}) > expected.count);
    assert(count_objects((CascadoOptions){.threshold = best_score}) == 1);
    assert(count_objects((CascadoOptions){.min_size = 1e4}) == 0);
    assert(count_objects((CascadoOptions){.max_size = 0.01}) == 0);

    // At a multiple of 8, a mask selects the same windows and cells as a box.
    int width = rgb.width / 16 * 8;
    CascadoBox left_half = {0, 0, width, rgb.height};
    CascadoOptions options = {.region_boxes = &left_half};
    assert(count_objects(options) == 0);
    options.region_box_count = 1;
    CascadoDetections in_box = detect_objects(rgb, options);
    assert(in_box.count < expected.count);
    uint8_t *mask_pixels = calloc(rgb.height, rgb.width + 3);
    for (int y = 0; y < rgb.height; y++) memset(mask_pixels + y * (rgb.width + 3), 1, width);
    CascadoImage mask = {mask_pixels, rgb.width, rgb.height, rgb.width + 3, CASCADO_GRAY};
    assert_equal(detect_objects(rgb, (CascadoOptions){.region_mask = &mask}), in_box);
    cascado_free_detections(&in_box);
    free(mask_pixels);
}

static void check_load_bytes(void) {
    FILE *file = fopen(model_path, "rb");
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    rewind(file);
    char *data = malloc(size);
    assert(fread(data, 1, size, file) == size);
    fclose(file);
    cascado_free_detector(detector);
    assert(cascado_load_bytes(data, size / 2, &detector) == CASCADO_STATUS_INVALID_MODEL);
    assert(!detector);
    assert(cascado_load_bytes(data, size, &detector) == CASCADO_STATUS_OK);
    free(data);
    assert_equal(detect_objects(rgb, (CascadoOptions){0}), expected);
}

static void assert_detect_fails(CascadoImage image, CascadoOptions options, const char *text) {
    CascadoDetections list = expected;
    ASSERT_FAILS(cascado_detect(detector, &image, &options, &list), INVALID_ARGUMENT, text);
    assert(!list.items && !list.count);
}

static void check_errors(void) {
    CascadoDetector *other = detector;
    CascadoDetections list;
    assert(!strcmp(cascado_get_last_error(), ""));
    ASSERT_FAILS(cascado_load_file("absent\xff.json", &other), IO_ERROR, "absent");
    assert(!other);
    ASSERT_FAILS(cascado_load_file(NULL, &other), INVALID_ARGUMENT, "path is NULL");
    ASSERT_FAILS(cascado_load_file(model_path, NULL), INVALID_ARGUMENT, "detector is NULL");
    ASSERT_FAILS(cascado_load_bytes(NULL, 1, &other), INVALID_ARGUMENT, "data is NULL");
    ASSERT_FAILS(cascado_load_bytes("", -1, &other), INVALID_ARGUMENT, "length");
    ASSERT_FAILS(cascado_load_bytes("{}", 2, &other), INVALID_MODEL, "not a cascado model");
    ASSERT_FAILS(cascado_detect(NULL, &rgb, NULL, &list), INVALID_ARGUMENT, "detector is NULL");
    ASSERT_FAILS(cascado_detect(detector, NULL, NULL, &list), INVALID_ARGUMENT, "image is NULL");
    ASSERT_FAILS(cascado_detect(detector, &rgb, NULL, NULL), INVALID_ARGUMENT, "detections is");

    const uint8_t *pixels = rgb.pixels;
    CascadoOptions defaults = {0};
    assert_detect_fails((CascadoImage){NULL, 9, 9, 0, CASCADO_RGB}, defaults, "pixels is NULL");
    assert_detect_fails((CascadoImage){pixels, 9, 9, 0, 0}, defaults, "format 0");
    assert_detect_fails((CascadoImage){pixels, -9, 9, 0, CASCADO_RGB}, defaults, "size -9x9");
    assert_detect_fails((CascadoImage){pixels, 9, 9, 9, CASCADO_RGB}, defaults, "stride 9");
    assert_detect_fails((CascadoImage){pixels, 9, 9, -27, CASCADO_RGB}, defaults, "stride");
    assert_detect_fails((CascadoImage){pixels, 99999, 99999, 0, CASCADO_RGB}, defaults, "limit");
    assert_detect_fails(rgb, (CascadoOptions){.min_size = -1}, "min_size");
    assert_detect_fails(rgb, (CascadoOptions){.threshold = NAN}, "threshold");
    assert_detect_fails(rgb, (CascadoOptions){.region_box_count = 1}, "region_boxes is NULL");
    assert_detect_fails(rgb, (CascadoOptions){.region_mask = &rgb}, "CASCADO_GRAY");
    CascadoImage mask = {pixels, 9, 8, 0, CASCADO_GRAY};
    assert_detect_fails(rgb, (CascadoOptions){.region_mask = &mask}, "mask is 9x8");

    size_t class_count = cascado_get_class_count(detector);
    assert(cascado_get_label(detector, class_count - 1));
    assert(!cascado_get_label(detector, class_count));
    assert(!cascado_get_class_count(NULL) && !cascado_get_label(NULL, 0));
    cascado_free_detector(NULL);
    cascado_free_detections(NULL);
}

static void *detect_repeatedly(void *unused) {
    for (size_t index = 0; index < 3; index++) {
        assert_equal(detect_objects(rgb, (CascadoOptions){.thread_count = index}), expected);
    }
    assert(!strcmp(cascado_get_last_error(), ""));
    assert_detect_fails(rgb, (CascadoOptions){.min_size = -1}, "min_size");
    return unused;
}

static void check_threads(void) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) {
        assert(!pthread_create(&threads[index], NULL, detect_repeatedly, NULL));
    }
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
}

static void check_fork(void) {
    int status;
    if (!fork()) {
        alarm(60);
        detect_repeatedly(NULL);
        cascado_free_detector(detector);
        _exit(0);
    }
    assert(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    assert(argc == 5);
    int width = atoi(argv[3]), height = atoi(argv[4]);
    uint8_t *pixels = malloc(3 * width * height);
    assert(fread(pixels, 3 * width * height, 1, stdin) == 1);
    rgb = (CascadoImage){pixels, width, height, 0, CASCADO_RGB};
    model_path = argv[2];
    assert(cascado_load_file(model_path, &detector) == CASCADO_STATUS_OK);
    expected = detect_objects(rgb, (CascadoOptions){0});

    // `strstr` selects the checks, so that one run of valgrind covers several.
    if (strstr(argv[1], "errors")) check_errors();
    if (strstr(argv[1], "formats")) check_formats();
    if (strstr(argv[1], "options")) check_options();
    if (strstr(argv[1], "bytes")) check_load_bytes();
    if (strstr(argv[1], "threads")) check_threads();
    if (strstr(argv[1], "fork")) check_fork();

    cascado_free_detections(&expected);
    cascado_free_detector(detector);
    free(pixels);
    puts(cascado_get_version());
}
