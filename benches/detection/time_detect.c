// The same program as ../suite/time_detect.rs, on the C library.
//
//     time_detect MODEL FRAMES WIDTH HEIGHT MIN_SIZE

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include <cascado.h>

static void check_status(CascadoStatus status) {
    if (status == CASCADO_STATUS_OK) return;
    fprintf(stderr, "%s\n", cascado_get_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    struct stat info;
    if (argc != 6 || stat(argv[2], &info)) return 2;
    uint8_t *frames = malloc(info.st_size);
    if (fread(frames, info.st_size, 1, fopen(argv[2], "rb")) != 1) return 2;
    CascadoImage image = {frames, atoi(argv[3]), atoi(argv[4]), 0, CASCADO_RGB};
    CascadoOptions options = {.min_size = atof(argv[5]), .thread_count = 1};
    CascadoDetector *detector;
    CascadoDetections detections;
    check_status(cascado_load_file(argv[1], &detector));
    // An untimed first call allocates the buffers.
    check_status(cascado_detect(detector, &image, &options, &detections));
    cascado_free_detections(&detections);
    clock_t start = clock();
    for (; image.pixels < frames + info.st_size; image.pixels += 3 * image.width * image.height) {
        check_status(cascado_detect(detector, &image, &options, &detections));
        cascado_free_detections(&detections);
    }
    printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
}
