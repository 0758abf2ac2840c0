// Prints the frame index, the label, the score and the box of each object in raw BGR frames.
//
//     c++ -std=c++20 detect_frames.cpp $(pkg-config --cflags --libs cascado) -o detect_frames
//     ffmpeg -i clip.mp4 -f rawvideo -pix_fmt bgr24 - | ./detect_frames face.json 640 480

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <cascado.h>

using DetectorPointer = std::unique_ptr<CascadoDetector, decltype(&cascado_free_detector)>;

void check_status(CascadoStatus status) {
    if (status != CASCADO_STATUS_OK) throw std::runtime_error(cascado_get_last_error());
}

DetectorPointer load_detector(const char *path) {
    CascadoDetector *detector;
    check_status(cascado_load_file(path, &detector));
    return {detector, cascado_free_detector};
}

std::vector<CascadoDetection> detect_objects(const CascadoDetector *detector, CascadoImage image) {
    CascadoDetections list;
    check_status(cascado_detect(detector, &image, nullptr, &list));
    std::vector<CascadoDetection> detections(list.items, list.items + list.count);
    cascado_free_detections(&list);
    return detections;
}

int main(int argc, char **argv) try {
    if (argc != 4) {
        std::fprintf(stderr, "Usage: %s MODEL WIDTH HEIGHT < FRAMES\n", argv[0]);
        return 2;
    }
    auto detector = load_detector(argv[1]);
    int width = std::stoi(argv[2]), height = std::stoi(argv[3]);
    if (width < 1 || height < 1) throw std::runtime_error("WIDTH and HEIGHT must be positive");
    std::vector<uint8_t> pixels(size_t{3} * width * height);
    for (int frame = 0; size_t size = std::fread(pixels.data(), 1, pixels.size(), stdin); frame++) {
        if (size < pixels.size()) throw std::runtime_error("the last frame is incomplete");
        CascadoImage image{pixels.data(), width, height, 0, CASCADO_BGR};
        for (auto [box, score, class_id] : detect_objects(detector.get(), image)) {
            std::printf("%d %s %.4f %.2f %.2f %.2f %.2f\n", frame,
                        cascado_get_label(detector.get(), class_id), score, box.left, box.top,
                        box.right, box.bottom);
        }
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "Error: %s\n", error.what());
    return 1;
}
